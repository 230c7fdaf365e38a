"""Makes signed links, by which an outsider can read a file for a while."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo import permissions
from filesrepo.mirror import records
from filesrepo.models import File, Link
from portal import horusbi
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.errors import ServiceError
from portal.horusbi.files import MAX_LINK_SECONDS, MIN_LINK_SECONDS, Files
from portal.upstream import platform


def validate_lifetime(seconds: int) -> None:
    if not MIN_LINK_SECONDS <= seconds <= MAX_LINK_SECONDS:
        raise ServiceError(
            "link_lifetime_invalid", _("The platform allows from 1 minute to 7 days. Enter a length in between.")
        )


def _make_link(file: File, seconds: int, actor: trail.Actor, *, for_download: bool = False) -> tuple[Link, str]:
    """Have the platform sign a link, and return its unsaved row and its URL. A failure leaves nothing to record."""
    files = Files(file.tenant.api(), records.PAGE_TIMEOUT)
    try:
        url = files.sign(file.platform_id, seconds)
    except horusbi.PlatformError as error:
        if isinstance(error, horusbi.Refusal) and error.cause is horusbi.Cause.NO_FILE:
            records.forget(file.tenant, file.platform_id)
            raise ServiceError.because(records.GONE) from None
        why = platform.explain(error)
        if for_download:
            raise ServiceError(
                "download_failed", _("The download did not start. %(why)s Try again."), why=why
            ) from None
        raise ServiceError("link_not_made", _("No link was made. %(why)s Try again."), why=why) from None
    # Counted from the answer, so that a link is never shown as expired while it still works.
    expiry = timezone.now() + timedelta(seconds=seconds)
    return Link(file=file, tenant=file.tenant, issued_by=actor.name, expires_at=expiry, for_download=for_download), url


def sign(file: File, seconds: int, note: str, actor: trail.Actor) -> Link:
    actor.require(permissions.SIGN)
    validate_lifetime(seconds)
    if len(note) > Link.MAX_NOTE_LENGTH:
        raise ServiceError("link_note_too_long", _("The note is too long. Shorten it."))
    link, url = _make_link(file, seconds, actor)
    link.url, link.note = url, note
    with transaction.atomic():
        link.save()
        records.note_link(link)
        expires = link.expires_at.isoformat(timespec="seconds")
        trail.record(actor, AuditAction.FILE_LINK_SIGNED, note=note, expires=expires, **file.audit_fields)
    return link


def download_url(file: File, actor: trail.Actor) -> str:
    """A short-lived link for one download. The caller passes it to `reveal`, which audits it."""
    actor.require(permissions.DOWNLOAD)
    link, url = _make_link(file, MIN_LINK_SECONDS, actor, for_download=True)
    link.save()
    return url
