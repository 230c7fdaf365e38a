"""What putting a rollout's files would do in each tenant."""

from collections import defaultdict
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, cast

from django.db.models import prefetch_related_objects
from django.utils.translation import gettext_lazy as _

from filesrepo.mirror import readers, records
from filesrepo.models import File, Upload, UploadState
from filesrepo.uploads import names
from onboarding.batches.models import Batch, Row
from onboarding.batches.rollouts.actions import Options, Planned, already, skip, will
from onboarding.models import Tenant
from portal.core.messages import Message
from portal.core.prepared import prepared
from portal.jobs.runner import JobRun

UNREAD = Message(
    "rollout_files_unread",
    _("Its files could not be read just now, so this rests on the last refresh. Names are checked before sending."),
)


class StepKind(Enum):
    SEND = auto()
    RETRY = auto()
    PUBLISH = auto()
    # It is as asked.
    NOTHING = auto()
    # It is not as asked, and cannot be made so.
    LEAVE = auto()


@dataclass
class Step:
    """What happens to one of the files in one tenant."""

    kind: StepKind
    file: dict[str, Any]
    text: Message
    # The file to replace or to make public, and this rollout's earlier upload.
    target: File | None = None
    upload: Upload | None = None
    warnings: tuple[Message, ...] = ()


def sender_key(batch_id: int) -> str:
    return f"rollout:{batch_id}"


@prepared
def _uploads_of(sender: str, first_tenant: int, last_tenant: int) -> Any:
    return Upload.objects.filter(sender_key=sender, tenant__gte=first_tenant, tenant__lte=last_tenant).order_by("pk")


def latest_uploads(batch_id: int, tenant_ids: list[int]) -> defaultdict[int, dict[str, Upload]]:
    """Each tenant's latest upload of each of the rollout's files, by the file's key."""
    found = defaultdict[int, dict[str, Upload]](dict)
    # A range, since a list of ids would be compiled and kept anew for each length.
    uploads, wanted = _uploads_of(sender_key(batch_id), min(tenant_ids), max(tenant_ids)), set(tenant_ids)
    uploads = [upload for upload in uploads if upload.tenant_id in wanted]
    prefetch_related_objects(uploads, "file")
    for upload in uploads:
        found[upload.tenant_id][str(upload.source)] = upload
    return found


def steps_for(options: Options, rows: list[Row]) -> list[list[Step]]:
    """For each row, a step for each file."""
    tenant_ids = [cast(int, row.tenant_id) for row in rows]
    conflicts = names.conflicts_by_tenant(tenant_ids, [file["name"] for file in options["files"]])
    uploads = latest_uploads(rows[0].batch_id, tenant_ids)
    return [
        [
            _step(
                options, file, conflicts[pk][file["name"]], uploads[pk].get(file["key"]), _seen(row).get("versions", [])
            )
            for file in options["files"]
        ]
        for row, pk in zip(rows, tenant_ids, strict=True)
    ]


def _step(
    options: Options, file: dict[str, Any], conflict: names.NameConflict, own: Upload | None, versions: list[str]
) -> Step:
    name = file["name"]
    if own and own.state == UploadState.DONE:
        stored = own.file
        untouched = stored and own.ended_at and stored.size == own.size and stored.modified_at <= own.ended_at
        if options["public"] and stored and untouched and not stored.public:
            return Step(
                StepKind.PUBLISH, file, Message("rollout_file_publish", _("Make “%(name)s” public."), name=name), stored
            )
        return Step(StepKind.NOTHING, file, Message("rollout_file_stored", _("“%(name)s” has been stored."), name=name))
    if own and own.state not in (UploadState.FAILED, UploadState.CANCELLED):
        return Step(
            StepKind.LEAVE,
            file,
            Message("rollout_file_open", _("“%(name)s” is unfinished. See it on the Uploads page."), name=name),
        )
    failed = own if own and own.state == UploadState.FAILED else None
    kind = StepKind.RETRY if failed else StepKind.SEND
    # The file that has the name may be the failed upload itself, if an answer was lost. Only its job can tell.
    if not conflict or (failed and not failed.replaces):
        return Step(kind, file, Message("rollout_file_new", _("Add “%(name)s”."), name=name), upload=failed)
    if not options["replace"]:
        # An upload under way may yet fail, and leave the tenant without the file.
        return Step(StepKind.LEAVE if conflict.upload else StepKind.NOTHING, file, in_use(name))
    if obstacle := conflict.obstacle(file["size"]):
        return Step(StepKind.LEAVE, file, about(name, obstacle))
    if conflict.files[0].version not in versions:
        return Step(StepKind.LEAVE, file, changed(name))
    text = Message("rollout_file_replace", _("Replace “%(name)s”."), name=name)
    return Step(kind, file, text, conflict.files[0], failed, tuple(about(name, each) for each in conflict.warnings()))


def in_use(name: str) -> Message:
    return Message("rollout_file_in_use", _("“%(name)s” is skipped: the name is in use."), name=name)


def changed(name: str) -> Message:
    return Message(
        "rollout_file_changed",
        _("“%(name)s” is skipped: the file there is not the one that the preview showed."),
        name=name,
    )


def about(name: str, why: Message | None) -> Message:
    return Message("rollout_file_about", _("“%(name)s”: %(why)s"), name=name, why=why or "")


def summarise(row: Row, steps: list[Step]) -> Planned:
    left = [step.text for step in steps if step.kind == StepKind.LEAVE]
    if all(step.kind in (StepKind.NOTHING, StepKind.LEAVE) for step in steps):
        every = Message("rollout_files_in_use", _("It already has a file of each name."))
        return skip(*left) if left else already(steps[0].text if len(steps) == 1 else every)
    warnings = [
        *left,
        *(each for step in steps for each in step.warnings),
        *([UNREAD] if _seen(row).get("unread") else []),
    ]
    version = [(step.kind.name, step.target and step.target.version) for step in steps]
    return will(*(step.text for step in steps if step.kind != StepKind.LEAVE), version=version, warnings=warnings)


def _seen(row: Row) -> dict[str, Any]:
    """What `read_names` kept on the row."""
    return row.secret or {}


def read_names(batch: Batch, rows: list[Row], run: JobRun) -> None:
    """Learn which names are in use, and keep on each row the only versions that it may ever replace."""
    wanted = [file["name"] for file in batch.options["files"]]
    readable = Tenant.objects.on_platform().filter(batch_rows__batch=batch, token_fingerprint__isnull=False)
    # An attempt that was cut short has read some already.
    stale = readable.exclude(file_stats__refreshed_at__gte=run.job.created_at) if run.job.attempts > 1 else readable
    spellings = names.spellings(wanted)
    readings = readers.read_many(readers.load(stale), run.check, timeout=records.PAGE_TIMEOUT, names=spellings)
    unread = {reading.tenant.pk for reading in readings if reading.error}

    ids = list(readable.values_list("pk", flat=True)) if batch.options["replace"] else []
    conflicts = names.conflicts_by_tenant(ids, wanted)
    for row in rows:
        if (pk := cast(int, row.tenant_id)) in conflicts or pk in unread:
            versions = [file.version for conflict in conflicts[pk].values() for file in conflict.files]
            row.secret = {"versions": versions, "unread": pk in unread}
