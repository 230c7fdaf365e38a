"""Letting outsiders read a file: by a signed link, or by making it public."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo.mirror import records
from filesrepo.models import File, Link
from portal import horusbi
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.errors import ServiceError
from portal.core.messages import Message
from portal.horusbi.files import SHORTEST_LINK, Files, UnreadableAnswer
from portal.jobs.queueing import enqueue
from portal.jobs.runner import JobRun
from portal.jobs.types import Queue
from portal.upstream import platform
from portal.upstream.jobs import PlatformJobType

GONE = Message("file_gone", _("The platform no longer has this file, so it was removed from the list."))
# For the calls that a person waits for.
PAGE_TIMEOUT = 8


class FileChangedError(ServiceError):
    """The file is no longer what the person was shown."""


def _link(file: File, seconds: int, actor: trail.Actor) -> tuple[Link, str]:
    """A link whose answer is lost is known to nobody, so a failure leaves nothing to record."""
    files = Files(file.tenant.api(), PAGE_TIMEOUT)
    try:
        url = files.sign(file.platform_id, seconds)
    except horusbi.PlatformError as error:
        if isinstance(error, horusbi.Refusal) and error.cause is horusbi.Cause.NO_FILE:
            records.forget(file.tenant, file.platform_id)
            raise ServiceError.because(GONE) from None
        raise ServiceError(
            "link_not_made", _("No link was made. %(why)s Try again."), why=platform.explain(error)
        ) from None
    # Counted from the answer, so that a link is never shown as expired while it still works.
    expiry = timezone.now() + timedelta(seconds=seconds)
    return Link(file=file, tenant=file.tenant, issued_by=actor.name, expires_at=expiry), url


def sign(file: File, seconds: int, note: str, actor: trail.Actor) -> Link:
    link, url = _link(file, seconds, actor)
    link.url, link.note = url, note
    with transaction.atomic():
        link.save()
        records.note_link(link)
        details = {"file": file.platform_id, "note": note, "expires": link.expires_at.isoformat(timespec="seconds")}
        trail.record(actor, AuditAction.FILE_LINK_SIGNED, tenant=file.tenant, target=file.name, **details)
    return link


def download_url(file: File, actor: trail.Actor) -> str:
    """The caller hands it over with `reveal`, which audits it."""
    link, url = _link(file, SHORTEST_LINK, actor)
    link.for_download = True
    link.save()
    return url


@transaction.atomic
def request_visibility(file: File, public: bool, actor: trail.Actor, shown_version: str | None = None) -> None:
    """Queue the change. Only the version that the person was shown is made public, however long the job waits."""
    file.tenant.api()
    if public and not file.public and shown_version not in (None, file.version):
        raise FileChangedError(
            "file_changed_since_shown", _("The file changed after this page was shown. Check it, then confirm again.")
        )
    if enqueue(VISIBILITY, file, actor, public=public, version=file.version).arguments["public"] != public:
        raise ServiceError(
            "visibility_change_under_way",
            _("The opposite change is still under way. Wait for it to end, then try again."),
        )
    trail.record(
        actor,
        AuditAction.FILE_MADE_PUBLIC if public else AuditAction.FILE_MADE_PRIVATE,
        tenant=file.tenant,
        target=file.name,
        file=file.platform_id,
    )


def _set_visibility(run: JobRun) -> None:
    file, public = run.job.subject(), run.job.arguments["public"]
    if file is None:
        raise ServiceError.because(GONE)
    files = Files(file.tenant.api())
    # Read first, on every attempt: the call may toggle, and an earlier one may have worked.
    current = _reread(files, file)
    if current.public != public:
        if public and records.has_changed(current, run.job.arguments.get("version", "")):
            raise ServiceError(
                "file_left_private",
                _("The file changed after this was asked, so it was left private. Check it, then ask again."),
            )
        with run.atomic():
            run.note("visibility_sending", _("Asking the platform for the change."))
        files.set_public(file.platform_id, public)
        current = _reread(files, file)
    if current.public != public:
        raise ServiceError(
            "visibility_unchanged",
            _("The platform accepted the change, but reading the file back shows none. Check it in HEC."),
        )
    run.note("visibility_confirmed", _("Read back from the platform: the change is in place."))


def _reread(files: Files, file: File) -> File:
    """The file as the platform has it now. It raises unless that says whether the file is public."""
    current = records.reread_row(files, file.tenant, file.platform_id)
    if current is None:
        raise ServiceError.because(GONE)
    if "public" in current.unreadable:
        raise UnreadableAnswer("unexpected shape: File public")
    return current


VISIBILITY = PlatformJobType(
    "file_visibility", _("Change a file's visibility"), Queue.HOUSEKEEPING, _set_visibility, overwrites=True
)
