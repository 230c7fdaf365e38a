from django.utils import translation
from django.utils.translation import gettext_lazy as _

from onboarding.models import Attention, Tenant
from onboarding.next_step import next_step
from portal.jobs.kinds import Kind, Queue
from portal.jobs.mail import send_once
from portal.jobs.running import Run


def _tell_owner(run: Run) -> None:
    tenant = Tenant.objects.get(pk=run.job.subject_id)
    with translation.override(tenant.mail_language):
        step = next_step(tenant)
        if step and tenant.owner and tenant.attention != Attention.RUNNING:
            subject = f"{tenant.name}: {tenant.get_attention_display()}"
            text = step.text + "\n\n" + _("Next step: %(step)s") % {"step": step.label}
            send_once(run, to=tenant.owner.email, subject=subject, text=text, path=tenant.get_absolute_url())


TELL_OWNER = Kind("tell_owner", _("Write to the owner"), Queue.HOUSEKEEPING, _tell_owner)
