"""Fills in the rows of `filesrepo/_table.html`. Django's own loop would be a third of the file list's time."""

from collections.abc import Iterable
from html import escape
from typing import Any

from django import template
from django.template.defaultfilters import filesizeformat
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from filesrepo.models import File, TenantFileStats
from filesrepo.templatetags.files import origin_label, sender
from onboarding.models import Tenant
from portal.core.db import looked_up
from portal.core.prepared import prepared
from portal.ui.tags import moment_writer

register = template.Library()


@prepared
def _names_and_ages(*pks: Any) -> Any:
    return Tenant.objects.filter(pk__in=pks).values_list("pk", "name", looked_up(TenantFileStats, "pk", "refreshed_at"))


@register.simple_block_tag(takes_context=True)
def for_each_file(context: template.Context, content: str, files: Iterable[File]) -> SafeString:
    """Repeat the block, which is rendered once, with each file's text in place of `{name}` and the like."""
    list_url, moment, last_read = reverse("admin:filesrepo_file_changelist"), moment_writer(), _("Last read")
    tenant_ids = {file.tenant_id for file in files}
    tenants = {
        pk: {"tenant": name, "tenant_url": f"{list_url}?tenant={pk}", "read": f"{last_read} {moment(at)}" if at else ""}
        for pk, name, at in (_names_and_ages(*tenant_ids) if tenant_ids else [])
    }
    examples = {(file.origin, file.sent_through_portal): file for file in files}
    origins = {key: origin_label(file) for key, file in examples.items()}
    changes, private = context.get("changes") or {}, render_to_string("filesrepo/_visibility.html")
    rows = []
    for file in files:
        texts = {
            "id": str(file.pk),
            "name": file.name,
            "url": f"{list_url}{file.pk}/change/",
            **tenants[file.tenant_id],
            "size": filesizeformat(file.size),
            "origin": origins[file.origin, file.sent_through_portal],
            "sender": sender(file),
            "modified": moment(file.modified_at),
        }
        cells = {name: escape(text) for name, text in texts.items()} | {"marks": "", "visibility": private}
        if file.deleter or file.problem or file.unreadable:
            cells["marks"] = render_to_string("filesrepo/_marks.html", {"file": file})
        if (change := changes.get(file.pk)) or file.public:
            cells["visibility"] = render_to_string("filesrepo/_visibility.html", {"file": file, "change": change})
        rows.append(content.format_map(cells))
    return SafeString("".join(rows))
