from django.utils import translation
from django.utils.translation import gettext_lazy as _

from onboarding.models import Tenant
from onboarding.services.next_step import Step, steps
from portal.jobs.mail import send_once
from portal.jobs.runner import JobRun
from portal.jobs.types import JobType, Queue


def _tell_owner(run: JobRun) -> None:
    tenant = Tenant.objects.get(pk=run.job.subject_id)
    with translation.override(tenant.mail_language):
        if (todo := steps(tenant)) and tenant.owner:
            subject = f"{tenant.name}: {todo[0].need.label}"
            text = "\n\n".join(map(_paragraph, todo))
            send_once(run, to=tenant.owner.email, subject=subject, text=text, path=tenant.get_absolute_url())


def _paragraph(step: Step) -> str:
    return f"{step.need.label}\n{step.text}\n" + _("Next step: %(step)s") % {"step": step.label}


TELL_OWNER = JobType("tell_owner", _("Write to the owner"), Queue.HOUSEKEEPING, _tell_owner)
