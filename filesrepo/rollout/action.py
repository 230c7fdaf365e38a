"""*Put files*: the rollout that gives many tenants the same files, through one ordinary upload for each."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from uuid import UUID

from django import forms
from django.http import HttpRequest
from django.template.defaultfilters import filesizeformat
from django.urls import reverse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from filesrepo import permissions, visibility
from filesrepo.forms import PutFilesForm
from filesrepo.mirror import records
from filesrepo.models import Upload, UploadState
from filesrepo.rollout import planning
from filesrepo.rollout.planning import Step, StepKind
from filesrepo.uploads import actions, jobs, spool, staging, transfer
from filesrepo.uploads.receiving import Choice, UploadRequest
from onboarding.batches.models import Batch, Row
from onboarding.batches.rollouts.actions import Action, Options, Outcome, Planned, partly_done, skip, unreachable
from onboarding.models import Tenant
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.core.messages import Message
from portal.jobs.models import Job
from portal.jobs.runner import JobRun


class PutFiles(Action):
    name = staging.ACTION
    label = _("Put files")
    help = _("Send the files to the portal once. It uploads them to each tenant.")
    permissions = (permissions.UPLOAD,)
    template = "filesrepo/rollout_form.html"
    reads_platform = holds_input = True
    asks_nothing = False

    def required(self, options: Options) -> tuple[str, ...]:
        extras = {"replace": permissions.REPLACE, "public": permissions.PUBLISH}
        return *super().required(options), *(each for option, each in extras.items() if options.get(option))

    def form(self, request: HttpRequest) -> forms.Form:
        tray = staging.Tray.of(Actor.of(request), reverse("filesrepo:tray:tus"))
        return PutFilesForm(tray, request.POST if request.method == "POST" else None)

    def title(self, options: Options) -> Message:
        first, *others = options["files"]
        if others:
            return Message("rollout_put_files", _("Put %(count)s files"), count=len(options["files"]))
        return Message("rollout_put_file", _("Put “%(name)s”"), name=first["name"])

    def notices(self, options: Options) -> list[StrOrPromise]:
        listed = ", ".join(f"{file['name']} ({filesizeformat(file['size'])})" for file in options["files"])
        found: list[StrOrPromise] = [gettext("Files: %(files)s.") % {"files": listed}]
        if options["replace"]:
            found.append(_("Replacing cannot be undone. A file that changes after this preview is left as it is."))
        if options["public"]:
            found.append(_("Each file that is stored is made public: anyone who has its address can read it."))
        return found

    def width(self, batch: Batch) -> int:
        """Adding a private file overwrites and exposes nothing, so one success is proof enough."""
        only_adds = not (batch.options["replace"] or batch.options["public"])
        return batch.size if only_adds and batch.succeeded else super().width(batch)

    def refresh(self, batch: Batch, rows: list[Row], run: JobRun) -> dict[int, Message]:
        planning.read_names(batch, rows, run)
        return {}

    def plan(self, options: Options, rows: list[Row], tenants: list[Tenant]) -> Iterator[Planned]:
        for row, tenant, steps in zip(rows, tenants, planning.steps_for(options, rows), strict=True):
            yield skip(why) if (why := unreachable(tenant)) else planning.summarise(row, steps)

    def start(self, options: Options, row: Row, tenant: Tenant, actor: Actor) -> None:
        records.lock(tenant)
        new = []
        for step in planning.steps_for(options, [row])[0]:
            if step.kind == StepKind.SEND:
                new.append(_build(step, tenant, actor, row.batch_id, public=options["public"]))
            elif step.kind == StepKind.RETRY and step.upload:
                # A replacement whose file has gone since needs a choice all the same, and finds its name free.
                choice = Choice.REPLACE if step.target else Choice.KEEP_BOTH if step.upload.replaces else Choice.ASK
                actions.retry(step.upload, actor, choice, step.target.version if step.target else "")
            elif step.kind == StepKind.PUBLISH and step.target:
                visibility.request(step.target, True, actor)
        jobs.queue_uploads(Upload.objects.bulk_create(new), actor)

    def judge(self, row: Row, tenant: Tenant, jobs: list[Job]) -> Outcome:
        """From the uploads, since a job that fails may pass its file on to another."""
        uploads = list(planning.latest_uploads(row.batch_id, [tenant.pk])[tenant.pk].values())
        if stopped := [each for each in uploads if each.stopped]:
            in_doubt = [
                each for each in stopped if each.state != UploadState.FAILED or (each.replaces and each.platform_id)
            ]
            first = (in_doubt or stopped)[0]
            return Outcome(
                Row.Stage.UNSETTLED if in_doubt else Row.Stage.FAILED, planning.about(first.name, first.problem)
            )
        for upload in uploads if row.batch.options["public"] else ():
            if upload.file and not upload.file.public:
                errors = [
                    job.error for job in jobs if job.kind == visibility.CHANGE.name and job.subject_id == upload.file_id
                ]
                why = Message(
                    "rollout_file_private",
                    _("“%(name)s” was stored, but not made public. %(why)s"),
                    name=upload.name,
                    why=(errors and errors[-1]) or "",
                )
                return Outcome(Row.Stage.FAILED, why)
        return _judge_left_out(row, uploads)

    def forget(self, batch: Batch) -> None:
        staging.release([UUID(file["key"]) for file in batch.options["files"]])


def _build(step: Step, tenant: Tenant, actor: Actor, batch_id: int, *, public: bool) -> Upload:
    file = step.file
    upload = UploadRequest(file["name"], file["size"], file["mime"]).build(tenant, file["name"], actor)
    upload.source, upload.sender_key = UUID(file["key"]), planning.sender_key(batch_id)
    upload.state, upload.make_public = UploadState.SENDING, public
    upload.allow_replacing(step.target)
    if spool.stat(upload)[0] != upload.size:
        raise ServiceError(
            "rollout_file_missing",
            _("The spool does not have “%(name)s”, as may happen after a restore. Start a new rollout with it."),
            name=upload.name,
        )
    return upload


def _judge_left_out(row: Row, uploads: list[Upload]) -> Outcome:
    """How a row went in which nothing failed. A person may have cancelled a file, or its name may have kept it out."""
    options, cancelled = row.batch.options, [each for each in uploads if each.state == UploadState.CANCELLED]
    sent, stored_any = {str(each.source) for each in uploads}, len(cancelled) < len(uploads)
    if by_a_person := [each for each in cancelled if each.problem != jobs.LEFT_ALONE]:
        why = planning.about(by_a_person[0].name, transfer.CANCELLED)
        return partly_done(why) if stored_any else Outcome(Row.Stage.CANCELLED)
    steps = planning.steps_for(options, [row])[0] if len(sent) < len(options["files"]) else []
    missing = [step.text for step in steps if step.kind == StepKind.LEAVE and step.file["key"] not in sent]
    missing += [planning.changed(each.name) for each in cancelled if options["replace"]]
    if missing:
        return partly_done(missing[0]) if stored_any else Outcome(Row.Stage.SKIPPED, missing[0])
    in_use = planning.in_use(cancelled[0].name) if cancelled else None
    return Outcome(Row.Stage.DONE if stored_any else Row.Stage.UNCHANGED, in_use)


def options_for_paths(
    paths: list[Path], actor: Actor, *, replace: bool = False, public: bool = False, dry_run: bool = False
) -> dict[str, Any]:
    """The options of a rollout of local files, which are copied into the spool unless it is a dry run."""
    return {"files": staging.stage_paths(paths, actor, copy=not dry_run), "replace": replace, "public": public}
