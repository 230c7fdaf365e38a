"""Turns a plan into a batch.

One transaction commits the whole sheet, as the secret of a job. That job stores the rows a few at a time, so that no
other writer waits long, and each row may start once it is stored.
"""

import base64
import json
import time
import zlib
from functools import cache
from typing import Any

from django.conf import settings
from django.db import IntegrityError, connection, transaction
from django.utils import translation
from django.utils.translation import gettext_lazy as _

from onboarding.batches import mail
from onboarding.batches.controls import cancel_waiting_rows
from onboarding.batches.importing import known_tenants
from onboarding.batches.importing.known_tenants import same_name
from onboarding.batches.importing.lines import Line, Verdict
from onboarding.batches.importing.new_tenants import Languages, NewTenants
from onboarding.batches.importing.planning import REPLACEABLE, SHARING, Plan
from onboarding.batches.models import OWN, RUN_BATCH, Batch, Row
from onboarding.batches.scheduling import lock_batch
from onboarding.models import Agent, State, Template, Tenant
from onboarding.models.tenant import IN_USE
from onboarding.services import records, tenant_requests
from onboarding.services.mail import languages as mail_languages
from onboarding.services.permissions import CHANGE_RECORD
from onboarding.services.record_changes import RecordChange, Records
from onboarding.services.signals import tenants_written
from onboarding.services.tenant_requests import KnownTenant, TemplateChoice, TenantRequest
from onboarding.services.validation import InvalidInputError, VariableInput
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core import redaction
from portal.core.errors import ServiceError
from portal.core.messages import Message
from portal.core.text import tidy
from portal.horusbi import TemplateRef
from portal.jobs import restore_guard
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.runner import JobRun, Retry
from portal.jobs.types import JobType, Queue

ROWS_AT_ONCE = 100
SECONDS_AT_ONCE = 0.1
HEAD_START_SECONDS = 0.4
NOTHING_NEW = Message(
    "sheet_nothing_new", _("No row asks for a new tenant or changes a record, so there is nothing to do.")
)
TAKEN = Message(
    "row_id_taken", _("Another request took this external_id after the preview. Look it up in the tenant list.")
)
OVERTAKEN = Message(
    "row_overtaken", _("The same tenant was requested elsewhere after the preview, so no cell of this row was applied.")
)
OUTDATED = Message(
    "row_record_outdated",
    _("This record was changed after the preview, so the row was left out. Import the sheet again to compare them."),
)
# A line as the job holds it, encrypted, until its row is stored.
Packed = dict[str, Any]


def queue(
    plan: Plan,
    name: str,
    actor: trail.Actor,
    *,
    trial: bool = False,
    valid_only: bool = False,
    shown: str | None = None,
) -> tuple[Batch, Job]:
    """Make the batch and queue the job that stores its rows. `shown` is the digest of the plan that the person saw."""
    actor.require(RUN_BATCH)
    if shown is not None and shown != plan.digest:
        raise ServiceError(
            "preview_outdated", _("Tenants or templates have changed since this preview was shown. Look it over again.")
        )
    plan.require_valid(rows_too=not valid_only)
    if not plan.has_work:
        raise ServiceError.because(NOTHING_NEW)
    if plan.counts["updated"]:
        actor.require(CHANGE_RECORD)
    lines, size = _compress([_pack(line) for line in plan.lines]), len(plan.lines)
    language = translation.get_language() or "en"
    with transaction.atomic():
        batch = Batch(name=tidy(name)[:255], size=size, owner=actor.user, trial=trial, mail_language=language)
        batch.options = {"requests": sum(line.creates for line in plan.lines)}
        batch.save()
        trail.record(actor, AuditAction.BATCH_QUEUED, target=batch, **plan.counts)
        return batch, enqueue(PREPARE, batch, actor, secret=lines, asker=actor.remember(), stamp=restore_guard.stamp())


def _compress(lines: list[Packed]) -> str:
    """SQLite copies the whole of the job's row at each update, and a long sheet is megabytes of repeated keys."""
    return base64.b64encode(zlib.compress(json.dumps(lines).encode(), 1)).decode()


def _decompress(secret: str | list[Packed]) -> list[Packed]:
    if isinstance(secret, list):
        # Queued by an earlier version.
        return secret
    redaction.remember(text := zlib.decompress(base64.b64decode(secret)).decode())
    return list(json.loads(text))


def _pack(line: Line) -> Packed:
    request = line.request
    row = {"number": line.number, "name": line.name[:255], "external_id": request.external_id[:255]}
    if line.verdict == Verdict.INVALID:
        return row | {"remarks": [remark.with_title() for remark in line.remarks if remark.blocking]}
    if line.verdict == Verdict.HIDDEN:
        return row | {"hidden": True}
    if line.known and line.version:
        row |= {"changes": line.known.pk, "version": line.version}
    if request.record and line.verdict != Verdict.SKIPPED:
        row["record"] = request.record.to_json()
    if line.known and not line.creates:
        notes = [remark.with_title() for remark in line.remarks if remark.message != SHARING]
        row |= {"remarks": notes or None, "unapplied": line.unapplied}
        return row | {"skips": line.known.pk, "follows": line.follows}
    return row | {
        "replaces": line.known.pk if line.known else None,
        "domain": request.domain,
        "first_load": request.first_load,
        "ref": vars(request.template.ref),
        "entry": request.template.entry.pk if request.template.entry else None,
        "agent": request.shared_agent.pk if request.shared_agent else None,
        "variables": [vars(value) for value in request.variables],
    }


def _prepare(run: JobRun) -> None:
    actor, lines = trail.Actor.recall(run.job.arguments["asker"]), _decompress(run.job.secret)
    templates, agents, languages = Template.objects.in_bulk(), Agent.objects.shared().in_bulk(), cache(mail_languages)

    def unpack(line: Packed) -> TenantRequest:
        template = TemplateChoice(TemplateRef(**line["ref"]), templates.get(line["entry"]))
        agent, values = agents.get(line["agent"]), [VariableInput(**value) for value in line["variables"]]
        request = TenantRequest(
            line["name"], line["external_id"], template, agent, line["domain"], values, line["first_load"]
        )
        request.record = _record(line)
        # In a restored database, the rows may have been stored and sent since they were asked for.
        request.stamp, request.requested_at = run.job.arguments.get("stamp", ""), run.job.created_at
        return request

    # Counted from the rows, since only they show whether the last attempt's transaction was committed.
    stored = Row.objects.filter(batch=run.job.subject_id).count()
    if any(line.get("agent") and line["agent"] not in agents for line in lines[stored:]):
        raise ServiceError("row_agent_deleted", _("A shared agent that the sheet names was deleted after the preview."))
    while True:
        run.check()
        # A long sheet begins with enough rows to fill the slots, and lets them start before it goes on.
        opening = not stored and len(lines) > ROWS_AT_ONCE
        size = min(ROWS_AT_ONCE, 2 * settings.CREATE_CONCURRENCY) if opening else ROWS_AT_ONCE
        chunk = [(line, unpack(line) if "ref" in line else None) for line in lines[stored : stored + size]]
        started, before = time.monotonic(), stored
        try:
            with run.atomic() as job, lock_batch(job.subject_id) as batch:
                if storing := batch.storing:
                    # A tenant that waits for its customer writes to its owner itself, in this language.
                    with translation.override(batch.mail_language):
                        stored += _store(batch, chunk, actor, languages)
                if batch.state == Batch.State.PREPARING:
                    batch.state = Batch.State.RUNNING
                if job.consecutive_failures:
                    # Interruptions that are spread over a long sheet must not add up to giving up.
                    run.progressed()
                    job.save(update_fields=["consecutive_failures"])
                if not storing or stored == batch.size:
                    run.end()
        except IntegrityError:
            # The next attempt sees the request that got there first.
            raise Retry(TAKEN) from None
        if not run.job.active:
            return
        if opening:
            time.sleep(HEAD_START_SECONDS)
        elif stored == before:
            # The next row's tenant is locked.
            time.sleep(SECONDS_AT_ONCE)
        elif connection.vendor == "sqlite":
            # SQLite has no queue for its write lock: other writers get in only if we leave gaps.
            time.sleep(min((time.monotonic() - started) / 2, 1))


def _store(
    batch: Batch, chunk: list[tuple[Packed, TenantRequest | None]], actor: trail.Actor, languages: Languages
) -> int:
    """Store as many of the rows as fit in a short transaction, and return how many."""
    holders = Tenant.objects.filter(external_id__in=[line["external_id"] for line, _request in chunk])
    holders |= Tenant.objects.filter(pk__in=[line["skips"] for line, _request in chunk if "skips" in line])
    by_pk = {each.pk: each for each in map(KnownTenant._make, holders.values_list(*KnownTenant._fields))}
    known = {each.external_id: each for each in by_pk.values()}
    obstacles = _lock_records([line for line, _request in chunk if "changes" in line])
    deadline = time.monotonic() + SECONDS_AT_ONCE
    # Whoever imported the sheet may have been deactivated since, so the owner is the batch's.
    rows, new, changes = [], NewTenants(actor, batch.owner_id, languages), []
    for line, request in chunk:
        if "changes" in line and line["changes"] not in obstacles:
            break
        row = Row(batch=batch, number=line["number"], name=line["name"], external_id=line["external_id"])
        row.stage, holder = Row.Stage.WAITING, known.get(row.external_id)
        if obstacle := obstacles.get(line.get("changes", 0)):
            row.stage, row.tenant_id, row.remarks = Row.Stage.INVALID, line["changes"], [obstacle]
        elif "skips" in line:
            _fill_known(row, line, by_pk.get(line["skips"]))
            changes += [(line["changes"], _record(line))] if "changes" in line else []
        elif not request:
            row.stage = Row.Stage.HIDDEN if "hidden" in line else Row.Stage.INVALID
            row.remarks, row.errors = line.get("remarks"), line.get("errors", "")
        elif holder and not _may_replace(line, holder):
            _fill_overtaken(row, holder)
        else:
            try:
                row.tenant = _replace(holder, request, actor) if holder else new.add(request)
            except InvalidInputError as error:
                row.stage, row.remarks = Row.Stage.INVALID, [problem.message for problem in error.problems]
            except ServiceError:
                # A person has just acted on the request that it was to replace.
                row.stage, row.remarks = Row.Stage.INVALID, [TAKEN]
            if row.tenant and row.tenant.state == State.ASKING:
                # The customer's last value starts it, and not the batch.
                row.stage = Row.Stage.RELEASED
        rows.append(row)
        if time.monotonic() > deadline:
            break
    inserted = new.insert()
    records.write_records(changes, actor)
    Row.objects.bulk_create(rows)
    tenants_written.send(Tenant, before=dict.fromkeys(inserted))
    return len(rows)


def _fill_overtaken(row: Row, holder: KnownTenant) -> None:
    if same_name(row.name, holder):
        row.stage, row.tenant_id, row.remarks, row.unapplied = _skipping_stage(holder), holder.pk, [OVERTAKEN], True
    else:
        row.stage, row.remarks = Row.Stage.INVALID, [TAKEN]


def _fill_known(row: Row, line: Packed, holder: KnownTenant | None) -> None:
    row.tenant_id, row.remarks, row.unapplied = line["skips"], line.get("remarks"), line.get("unapplied", False)
    row.stage = _skipping_stage(holder) if line.get("follows", True) else Row.Stage.SKIPPED
    if "changes" in line and row.stage == Row.Stage.SKIPPED:
        row.stage = Row.Stage.UPDATED
    elif "changes" in line:
        # It still counts by the other request's state, so only its note can say this.
        row.remarks = [Message("row_record_changed", _("The record was changed.")), *(row.remarks or [])]


def _record(line: Packed) -> RecordChange:
    return RecordChange.from_json(line.get("record", {}))


def _lock_records(lines: list[Packed]) -> dict[int, Message | None]:
    """Lock the tenants whose records these lines change. For each, give what now forbids the change, if anything.

    A tenant that is locked already is left out, for a later transaction: its worker may be waiting for our lock.
    """
    by_tenant = {line["changes"]: line for line in lines}
    free = Tenant.objects.filter(pk__in=by_tenant).select_for_update(skip_locked=True)
    tenants = list(free.defer(*records.SECRETS))
    now, obstacles = Records(tenants), {}
    for tenant in tenants:
        line = by_tenant[tenant.pk]
        new, problems = now.preview(tenant, _record(line))
        # No difference is left if someone has made the same change.
        outdated = known_tenants.version(now.current(tenant), new) not in (line["version"], "")
        obstacles[tenant.pk] = problems[0].message if problems else OUTDATED if outdated else None
    return obstacles


def _skipping_stage(holder: KnownTenant | None) -> Row.Stage:
    return Row.Stage.SKIPPED if holder and holder.state in IN_USE else Row.Stage.SHARED


def _may_replace(line: Packed, holder: KnownTenant) -> bool:
    """Whether the row may replace this request. A refused one is replaced only if the preview said so."""
    shown = line.get("replaces", holder.pk) == holder.pk
    return holder.state in REPLACEABLE and (shown or holder.state == State.DISCARDED)


def _replace(holder: KnownTenant, request: TenantRequest, actor: trail.Actor) -> Tenant:
    tenant = tenant_requests.store(request, actor, correcting=Tenant(pk=holder.pk), state=State.WAITING)
    Row.objects.filter(tenant=tenant, stage__in=OWN).update(stage=Row.Stage.REPLACED)
    return tenant


def _cancel_if_unfinished(job: Job) -> None:
    with lock_batch(job.subject_id) as batch:
        if batch.storing:
            reason = Message(
                "batch_not_stored",
                _(
                    "Not every row could be stored, so those that had not started were cancelled. "
                    "Import the sheet again. %(why)s"
                ),
                why=job.error or "",
            )
            cancel_waiting_rows(batch, reason)
            # Even if the owner has heard of a pause.
            batch.notified = False
            mail.notify_owner(batch)


PREPARE = JobType("batch_prepare", _("Store a batch's rows"), Queue.HOUSEKEEPING, _prepare, _cancel_if_unfinished)
