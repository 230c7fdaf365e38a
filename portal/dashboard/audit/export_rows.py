"""The audit trail as a table: the screen's words, plus two columns that are the same in every language."""

from collections.abc import Iterator

from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from onboarding.models import Tenant
from portal.audit.actions import ACTIONS
from portal.audit.models import Event
from portal.dashboard.audit import details
from portal.dashboard.audit.forms import older_than

EVENTS_PER_QUERY = 2000


def header() -> list[str]:
    about = [_("When"), _("Who"), _("Action"), _("Subject"), _("Details"), _("Tenant"), "external_id"]
    return [*about, _("From where"), _("Address"), "action_code"]


def rows(events: QuerySet[Event]) -> Iterator[list[object]]:
    """Read a slice at a time, so that a trail of any length fits in memory."""
    remaining = events
    while found := list(remaining[:EVENTS_PER_QUERY]):
        mentioned = Tenant.objects.filter(pk__in={event.tenant_id for event in found if event.tenant_id})
        external_ids: dict[int | None, str | None] = dict(mentioned.values_list("pk", "external_id"))
        yield from (_row(event, external_ids.get(event.tenant_id)) for event in found)
        remaining = older_than(events, found[-1])


def _row(event: Event, external_id: str | None) -> list[object]:
    via = event.get_via_display()
    return [
        timezone.localtime(event.at).isoformat(" ", "seconds"),
        event.who or via,
        ACTIONS[event.action].label if event.action in ACTIONS else event.action,
        details.subject(event),
        "; ".join(f"{label}: {value}" for label, value in details.readable(event)),
        event.tenant_name,
        external_id,
        via,
        event.address,
        event.action,
    ]
