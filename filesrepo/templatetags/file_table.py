"""Prepares the rows of `filesrepo/_table.html`, which are half of the time that the file list takes."""

from collections.abc import Iterable
from html import escape
from typing import Any

from django import template
from django.urls import reverse
from django.utils.safestring import SafeString

from filesrepo.models import File, TenantFileStats
from filesrepo.templatetags.files import origin_label, public_badge, sender
from onboarding.models import Tenant
from portal.core.db import looked_up
from portal.ui.tags import moment_writer

register = template.Library()


@register.filter
def table_rows(files: Iterable[File]) -> list[dict[str, Any]]:
    """Each file with its cells, escaped. What several rows share is worked out once."""
    list_url, moment = reverse("admin:filesrepo_file_changelist"), moment_writer()
    shown = Tenant.objects.filter(pk__in={file.tenant_id for file in files})
    tenants = {
        pk: {"tenant": name, "tenant_url": f"{list_url}?tenant={pk}", "refreshed": moment(at) if at else ""}
        for pk, name, at in shown.values_list("pk", "name", looked_up(TenantFileStats, "pk", "refreshed_at"))
    }
    examples = {(file.origin, file.sent_through_portal): file for file in files}
    origins = {key: origin_label(file) for key, file in examples.items()}
    rows = []
    for file in files:
        texts = {
            "id": str(file.pk),
            "name": file.name,
            "url": f"{list_url}{file.pk}/change/",
            **tenants[file.tenant_id],
            "origin": origins[file.origin, file.sent_through_portal],
            "sender": sender(file),
            "modified": moment(file.modified_at),
        }
        others = {"file": file, "marked": bool(file.deleter or file.problem or file.unreadable)}
        others["badge"] = public_badge(file) if file.public else ""
        rows.append({name: SafeString(escape(text)) for name, text in texts.items()} | others)
    return rows
