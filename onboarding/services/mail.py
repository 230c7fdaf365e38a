"""Writes to whoever owns a tenant now about what it needs."""

from collections import defaultdict

from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import Max
from django.utils import translation
from django.utils.translation import gettext_lazy as _

from onboarding.models import Attention, Need, Tenant
from onboarding.services.lifecycle import update_derived_fields
from onboarding.services.needs import Step, steps
from portal.accounts.models import Preference
from portal.audit.trail import Actor
from portal.core.messages import Message, render_message
from portal.jobs.mail import send_once
from portal.jobs.queueing import enqueue
from portal.jobs.runner import JobRun
from portal.jobs.types import JobType, Queue


def languages() -> dict[int | None, str]:
    """The language to write to each owner in, which is that of their last sign-in, or else of their latest tenant.

    Anyone else gets the language in use now or, if that is only the default, that of anyone's latest tenant.
    """
    used = Tenant.objects.exclude(mail_language="").values_list("owner", "mail_language")
    latest = list(used.annotate(at=Max("requested_at")).order_by("at"))
    usual = translation.get_language() or settings.LANGUAGE_CODE
    if latest and usual == settings.LANGUAGE_CODE:
        usual = latest[-1][1]
    by_tenant = {owner: language for owner, language, _at in latest if owner}
    return defaultdict(lambda: usual, by_tenant | _sign_in_languages())


def _sign_in_languages() -> dict[int | None, str]:
    return dict(Preference.objects.values_list("user", "language"))


def can_reach(owner: User | None) -> bool:
    return bool(settings.SEND_MAIL and owner and owner.is_active and owner.email)


def notify_owner_of_new_needs(tenant: Tenant) -> None:
    """Queue a mail if the locked tenant needs something that its owner has not heard of. Call it last."""
    # The setting comes first, since reading the owner costs a query.
    if not (settings.SEND_MAIL and can_reach(tenant.owner)):
        return
    update_derived_fields(tenant)
    # Staff asked the customer themselves. What goes wrong with the customer's values is news, whatever else has failed.
    topics = {need if need == Need.SEND_FAILED else need.section for need in tenant.needs} - {Attention.CUSTOMER}
    # The person who imported a sheet hears of its rows in the batch's one mail.
    wanted = topics if tenant.mail_language or tenant.adopted else topics & {Need.SEND_FAILED}
    if tenant.attention != Attention.RUNNING:
        if new := wanted - set(tenant.notified_sections):
            enqueue(NOTIFY_OWNER, tenant, Actor.system(tenant.owner), topics=sorted(new))
        tenant.notified_sections = sorted(wanted)


def tell_owner(tenant: Tenant, news: Message) -> None:
    """Queue a mail about something that is not a need. The message is stored, so it must hold no personal data."""
    if can_reach(tenant.owner):
        enqueue(TELL_OWNER, tenant, Actor.system(tenant.owner), news=news)


def _send(run: JobRun) -> None:
    tenant = Tenant.objects.get(pk=run.job.subject_id)
    if not (tenant.owner and can_reach(tenant.owner)):
        return
    language = _sign_in_languages().get(tenant.owner_id) or tenant.mail_language or languages()[tenant.owner_id]
    with translation.override(language):
        if text := render_message(run.job.arguments.get("news")):
            topic = text.partition(". ")[0].rstrip(".")
        elif todo := steps(tenant):
            # The subject names what is new, not what they were told last time.
            new = set(run.job.arguments.get("topics", ()))
            first = next((step for step in todo if new & {step.need, step.need.section}), todo[0])
            topic, text = str(first.need.label), "\n\n".join(map(_paragraph, todo))
        else:
            return
        send_once(run, to=tenant.owner.email, subject=f"{tenant}: {topic}", text=text, path=tenant.get_absolute_url())


def _paragraph(step: Step) -> str:
    return f"{step.need.label}\n{step.text}\n" + _("Next step: %(step)s") % {"step": step.button.label}


NOTIFY_OWNER = JobType("tell_owner", _("Write to the owner"), Queue.HOUSEKEEPING, _send)
TELL_OWNER = JobType("tell_owner_news", _("Write to the owner"), Queue.HOUSEKEEPING, _send)
