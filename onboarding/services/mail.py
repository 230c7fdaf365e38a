"""Tells the person who requested a tenant what it needs."""

from django.conf import settings
from django.utils import translation
from django.utils.translation import gettext_lazy as _

from onboarding.models import Attention, Tenant
from onboarding.services.lifecycle import update_derived_fields
from onboarding.services.needs import Step, steps
from portal.audit.trail import Actor
from portal.jobs.mail import send_once
from portal.jobs.queueing import enqueue
from portal.jobs.runner import JobRun
from portal.jobs.types import JobType, Queue


def notify_owner_of_new_needs(tenant: Tenant) -> None:
    """Queue a mail if the locked tenant needs something that its owner has not heard of. Call it last."""
    if not (settings.SEND_MAIL and tenant.mail_language and tenant.owner and tenant.owner.email):
        return
    update_derived_fields(tenant)
    new = sorted({need.section for need in tenant.needs} - set(tenant.notified_sections))
    if new and tenant.attention != Attention.RUNNING:
        tenant.notified_sections += new
        enqueue(NOTIFY_OWNER, tenant, Actor.system(tenant.owner))


def _send_mail(run: JobRun) -> None:
    tenant = Tenant.objects.get(pk=run.job.subject_id)
    with translation.override(tenant.mail_language):
        if (todo := steps(tenant)) and tenant.owner:
            subject = f"{tenant.name}: {todo[0].need.label}"
            text = "\n\n".join(map(_paragraph, todo))
            send_once(run, to=tenant.owner.email, subject=subject, text=text, path=tenant.get_absolute_url())


def _paragraph(step: Step) -> str:
    return f"{step.need.label}\n{step.text}\n" + _("Next step: %(step)s") % {"step": step.button.label}


NOTIFY_OWNER = JobType("tell_owner", _("Write to the owner"), Queue.HOUSEKEEPING, _send_mail)
