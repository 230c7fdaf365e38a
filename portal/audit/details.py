"""An event's details as a person reads them. They are stored, and exported, under their English names."""

from datetime import datetime
from typing import Any

from django.template.defaultfilters import filesizeformat, yesno
from django.utils.translation import gettext_lazy as _

from portal.audit.models import Event
from portal.ui.tags import moment

LABELS = {
    "cause": _("cause"),
    "email": _("e-mail"),
    "expires": _("expires"),
    "file": _("file"),
    "filters": _("filters"),
    "first_name": _("first name"),
    "format": _("format"),
    "granted": _("granted"),
    "invalid": _("rows with errors"),
    "is_active": _("may sign in"),
    "last_name": _("last name"),
    "members": _("members"),
    "new_token": _("new token"),
    "note": _("note"),
    "outcome": _("outcome"),
    "platform_id": _("id on the platform"),
    "ready": _("rows queued"),
    "revoked": _("revoked"),
    "rows": _("rows"),
    "size": _("size"),
    "skipped": _("rows skipped"),
    "template": _("template"),
    "values": _("values"),
    "warned": _("rows with warnings"),
    "was": _("former name"),
}


def readable(event: Event) -> list[tuple[object, str]]:
    given = {name: value for name, value in event.detail.items() if value not in ("", None)}
    return [(LABELS.get(name, name), _shown(name, value)) for name, value in given.items()]


def _shown(name: str, value: Any) -> str:
    if name == "expires":
        return moment(datetime.fromisoformat(value))
    return str(filesizeformat(value) if name == "size" else yesno(value) if isinstance(value, bool) else value)
