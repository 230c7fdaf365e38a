"""What the tenant's page and the batch's page show about set-up links."""

from typing import Any

from django import template

from onboarding.batches.models import Batch
from onboarding.models import Need, Tenant
from portal.audit.trail import Actor
from portal.customer import entry, links, mail
from portal.customer.checklist import Checklist
from portal.customer.models import WITHOUT_LINKS, Status
from portal.jobs.models import Job

register = template.Library()
TONES = {Status.LIVE: "good", Status.LOCKED: "bad", Status.EXPIRED: "plain"}
MAX_SHOWN = 10


@register.simple_tag(takes_context=True)
def may_make_setup_link(context: template.Context, tenant: Tenant) -> bool:
    return tenant.state not in WITHOUT_LINKS and links.may_make(Actor.of(context["request"]))


@register.simple_tag(takes_context=True)
def setup_links(context: template.Context, tenant: Tenant) -> list[dict[str, Any]]:
    """The links that work or could be renewed, less those that expired with nothing left to do."""
    actor, rows = Actor.of(context["request"]), []
    for link in tenant.setup_links.current().select_related("maker")[:MAX_SHOWN]:
        checklist, status = Checklist(link), link.status
        if status == Status.EXPIRED and checklist.finished:
            continue
        may_renew, mails = actor.may(*link.permissions), Job.objects.about(link).order_by("pk")
        rows.append(
            {
                "link": link,
                "status": status,
                "tone": TONES.get(status, "warn"),
                "steps": checklist.steps,
                "mailing": mails.filter(kind=mail.MAIL_LINK.name, created_at__gte=link.made_at).last(),
                "code_mailing": mails.filter(kind=mail.MAIL_CODE.name, created_at__gte=link.made_at).last(),
                "asks": checklist.may_give_values,
                "may_renew": may_renew,
                "can_mail": (can_mail := entry.can_mail_code(link)),
                "may_remind": may_renew and status == Status.LIVE and can_mail and not checklist.finished,
            }
        )
    return rows


@register.simple_tag
def need_without_link(tenant: Tenant, rows: list[dict[str, Any]]) -> Need | None:
    """The first need that the customer could meet, if only they had a link for it."""
    has_link = {
        Need.CUSTOMER_VALUES: any(row["asks"] for row in rows),
        Need.INSTALL_AGENT: any(row["link"].hands_over_agent for row in rows),
    }
    return next((need for need in tenant.needs if has_link.get(need) is False), None)


@register.simple_tag(takes_context=True)
def may_invite_batch(context: template.Context, batch: Batch) -> bool:
    return Actor.of(context["request"]).may(*links.BATCH_PERMISSIONS) and links.uninvited(batch).exists()
