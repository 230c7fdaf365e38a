"""Records that the platform has stored an upload: in the audit trail, in the mirror and on the upload."""

from functools import partial
from typing import Any

from django.db import transaction
from django.utils import timezone

from filesrepo.mirror import records
from filesrepo.models import File, Upload, UploadState
from filesrepo.uploads import spool
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.audit.models import Event
from portal.horusbi import files as files_api


def record(stored: dict[Upload, files_api.File], action: AuditAction) -> dict[str, File]:
    """Audit and mirror what one sender has put into one tenant."""
    events = []
    for upload, remote in stored.items():
        sender, about = trail.Actor.recall(upload.sender), {"file": remote.id, "size": remote.file_size}
        events.append(trail.event(sender, action, tenant=upload.tenant, target=upload.name, **about))
    Event.objects.bulk_create(events)
    local: dict[str, Any] = {"replaced_at": timezone.now()} if action is AuditAction.FILE_REPLACED else {}
    return records.record(upload.tenant, stored.values(), uploaded_by=sender.name, **local)


def finish(stored: dict[Upload, files_api.File], action: AuditAction) -> None:
    """Inside `run.atomic`: record the uploads, end them, and free their place in the spool."""
    files = record(stored, action) if stored else {}
    for upload, remote in stored.items():
        done = {"file": files.get(remote.id), "sent": upload.size, "problem": None, "ended_at": timezone.now()}
        Upload.objects.filter(pk=upload.pk).update(state=UploadState.DONE, **done)
        transaction.on_commit(partial(spool.discard, upload))
