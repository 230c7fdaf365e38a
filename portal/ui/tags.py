"""Template tags and filters that every template has without loading them."""

import functools
from collections.abc import Callable
from datetime import datetime
from typing import Any

from django import template
from django.contrib.admin.utils import label_for_field
from django.template.defaultfilters import floatformat
from django.templatetags.static import static
from django.utils import timezone, translation
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from portal.core.messages import render_message
from portal.ui.pagination import changelist_page

register = template.Library()
register.filter(render_message)
register.filter(changelist_page)


@register.simple_tag
@functools.cache
def icon(name: str) -> SafeString:
    return format_html(
        '<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', static("portal/icons.svg"), name
    )


@register.simple_tag
def badge(label: Any, tone: str = "plain") -> SafeString:
    """Tones: good, bad, warn, busy, info, plain."""
    return format_html('<span class="badge {}">{}</span>', tone, label)


def moment_writer(seconds: bool = False) -> Callable[[datetime], str]:
    """`moment`, for many at once: finding the reader's language and zone takes longer than writing a date."""
    day, zone = "%d/%m/%Y" if translation.get_language() == "pt-br" else "%Y-%m-%d", timezone.get_current_timezone()
    pattern = f"{day} %H:%M:%S" if seconds else f"{day} %H:%M"
    return lambda when: when.astimezone(zone).strftime(pattern)


@register.filter
def moment(when: datetime | None, seconds: bool = False) -> str:
    return "—" if when is None else moment_writer(seconds)(when)


@register.filter
def duration(seconds: float) -> str:
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{int(seconds // size)} {unit}"
    return f"{floatformat(max(seconds, 0), 1 if seconds < 1 else 0)} s"


@register.filter
def latency(milliseconds: float) -> str:
    return f"{milliseconds:.0f} ms" if milliseconds < 1000 else f"{floatformat(milliseconds / 1000, 1)} s"


@register.filter
def ago(when: datetime | None) -> str:
    if when is None:
        return "—"
    seconds = (timezone.now() - when).total_seconds()
    text = _("just now") if seconds < 120 else _("%(time)s ago") % {"time": duration(seconds)}
    return format_html('<time datetime="{}" title="{}">{}</time>', when.isoformat(), moment(when), text)


@register.simple_tag(takes_context=True)
def live(context: template.Context, active: Any, seconds: int = 1, id: str = "live", url: str = "") -> SafeString:
    """Attributes for an element that refreshes itself while `active`, from this page or from `url`. See live.js.

    Read `active` before what the page shows, or work that ends in between leaves it stale for good.
    """
    url = url or context["request"].get_full_path()
    return format_html('id="{}" data-live="{}" data-live-url="{}"', id, seconds if active else 0, url)


@register.inclusion_tag("admin/_column_heading.html")
def column_heading(changelist: Any, name: str, css: str = "") -> dict[str, Any]:
    """The <th> for an entry of `list_display`. Pressing it sorts by that column alone, and again reverses the order."""
    index, sortable_by = changelist.list_display.index(name), changelist.sortable_by
    sorted_index, direction = next(iter(changelist.get_ordering_field_columns().items()), (None, ""))
    order = f"{direction}ending" if sorted_index == index else ""
    sortable = (sortable_by is None or name in sortable_by) and changelist.get_ordering_field(name)
    url = changelist.get_query_string({"o": f"-{index}" if order == "ascending" else index}) if sortable else ""
    text = label_for_field(name, changelist.model, changelist.model_admin)
    return {"name": name, "css": css, "text": text, "order": order, "url": url}
