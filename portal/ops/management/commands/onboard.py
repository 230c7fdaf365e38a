import json
import os
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from onboarding.batches.importing import importer, planning
from onboarding.batches.importing.lines import Line, Verdict
from onboarding.batches.importing.planning import Plan
from onboarding.batches.models import Batch, Row
from onboarding.batches.progress import PENDING
from onboarding.batches.sheets import reading
from onboarding.models import Need, State, Tenant
from portal.audit.trail import Actor
from portal.core.messages import render_message
from portal.core.text import tidy
from portal.jobs.runner import run_in_process
from portal.ops import progress
from portal.ops.commands import PortalCommand, bytes_of_sheet

INVITE = gettext_lazy(
    "Rows that wait for the customer: %(count)s. Send each a set-up link, from the batch's page or with "
    "“manage.py invite EXTERNAL_ID”. The tenant is created once its values are in."
)


class Command(PortalCommand):
    help = (
        "Onboard the tenants of a CSV, TSV, XLSX, ODS or XLS sheet, and change the records of those that exist. "
        "With any error in it, nothing is done."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("sheet", type=Path)
        parser.add_argument("--dry-run", action="store_true", help="Show what would be done, and queue nothing.")
        parser.add_argument("--wait", action="store_true", help="Exit 0 only once every row is provisioned.")
        parser.add_argument("--include-hidden", action="store_true", help="Create hidden and filtered-out rows too.")

    def handle(self, *args: Any, sheet: Path, dry_run: bool, wait: bool, include_hidden: bool, **options: Any) -> None:
        plan = planning.plan(reading.read(bytes_of_sheet(sheet)), include_hidden=include_hidden)
        self.preview(plan, every_row=dry_run)
        plan.require_valid()
        if dry_run:
            return self.stdout.write(_("This was a dry run: nothing was queued."))
        # A row that only changes a record asks for no tenant, so there is nothing to wait for.
        tenants = {line.known.pk for line in plan.lines if line.known and line.follows}
        try:
            if plan.has_work:
                # A file's name need not be text in this locale.
                tenants |= self.queue(plan, os.fsencode(sheet.name).decode(errors="replace"))
            else:
                self.stdout.write(render_message(importer.NOTHING_NEW))
            if tenants:
                progress.warn_if_no_worker(self)
            if wait and tenants:
                self.wait(tenants)
            self.report(plan, tenants if wait else set())
        except KeyboardInterrupt:
            raise progress.interrupted() from None

    def preview(self, plan: Plan, *, every_row: bool) -> None:
        error, warning, row_label = _("Error"), _("Warning"), _("Row")
        for message in plan.errors:
            self.stdout.write(f"{error}: {message}")
        for line in plan.lines:
            row = f"{row_label} {line.number}"
            if every_row and line.verdict != Verdict.INVALID:
                self.stdout.write(f"{row}: {line.verdict.label}: {_describe(line)}")
                for each in line.differences:
                    self.stdout.write(f"    {each.label}: {f'{each.old} -> ' if each.old else ''}{tidy(each.new)}")
            for remark in line.remarks:
                self.stdout.write(f"{row}: {error if remark.blocking else warning}: {remark}")
        summary = _("To create: %(ready)s. Skipped: %(skipped)s. With errors: %(invalid)s. With warnings: %(warned)s.")
        self.stdout.write(summary % plan.counts)
        if plan.counts["updated"]:
            self.stdout.write(_("Records to change: %(updated)s.") % plan.counts)
        for name, notice in plan.notices.items():
            # A run says that one at its end.
            if every_row or name != "unapplied":
                self.stdout.write(notice)
        if plan.counts["hidden"]:
            self.stdout.write(_("To create those too, add --include-hidden."))

    def queue(self, plan: Plan, name: str) -> set[int]:
        batch, job = importer.queue(plan, name, Actor.command())
        # From here on a worker would finish it, so say so before the wait.
        self.stdout.write(progress.queued(batch))
        self.stdout.flush()
        run_in_process(job)
        batch.refresh_from_db()
        if batch.state == Batch.State.CANCELLED:
            raise CommandError(render_message(batch.reason))
        lost = list(batch.rows.filter(stage=Row.Stage.INVALID))
        if updates := {line.number for line in plan.lines if line.verdict == Verdict.UPDATES}:
            self.stdout.write(_("Records changed: %(count)s.") % {"count": len(updates - {row.number for row in lost})})
        if lost:
            raise CommandError("\n".join(f"{row.name} ({row.external_id}): {row.error_text}" for row in lost))
        requests = {line.number for line in plan.lines if line.creates}
        for row in batch.rows.filter(unapplied=True):
            if row.number in requests:
                self.stdout.write(f"{row.name} ({row.external_id}): {row.error_text}")
        return {tenant for number, tenant in batch.rows.values_list("number", "tenant") if number in requests}

    def wait(self, tenants: set[int]) -> None:
        """Wait until none is pending. Skipped rows count too: an earlier run may have left them in another batch."""
        busy = Tenant.objects.filter(state__in=PENDING).values_list("pk", flat=True)
        held = Row.objects.filter(batch__state=Batch.State.PAUSED, stage=Row.Stage.WAITING, tenant__state=State.WAITING)

        def count_left() -> int:
            left = tenants.intersection(busy.all())
            if paused := next((batch for batch, tenant in held.values_list("batch", "tenant") if tenant in left), None):
                raise progress.paused(Batch.objects.get(pk=paused))
            return len(left)

        progress.follow(self, _("Creating"), len(tenants), count_left)

    def report(self, plan: Plan, awaited: set[int]) -> None:
        """Say how the run ended, with what was left undone last."""
        tenants = Tenant.objects.in_bulk(sorted(awaited)).values()
        for tenant in tenants:
            if notes := _notes(tenant):
                self.stdout.write(f"{tenant.name} ({tenant.reference}): {'. '.join(notes)}")
        existing = sum(bool(line.known and line.follows and line.known.in_use) for line in plan.lines if awaited)
        done, asking = sum(each.in_use for each in tenants), sum(each.state == State.ASKING for each in tenants)
        if len(tenants) > existing:
            counts = {"done": done - existing, "total": len(tenants) - existing}
            self.stdout.write(_("Provisioned: %(done)s of %(total)s.") % counts)
        if existing:
            self.stdout.write(_("Tenants that existed already: %(count)s.") % {"count": existing})
        if plan.counts["unapplied"]:
            self.stdout.write(plan.notices["unapplied"])
        if not awaited and plan.counts["asking"]:
            self.stdout.write(INVITE % {"count": plan.counts["asking"]})
        undone = [INVITE % {"count": asking}] if asking else []
        if failed := len(tenants) - done - asking:
            message = _("Rows that need a person: %(count)s. Mend them in the sheet, or open them in the portal.")
            undone.append(message % {"count": failed})
        if undone:
            raise CommandError("\n".join(undone))


def _describe(line: Line) -> str:
    request = line.request
    if not line.creates:
        return f"{line.name} ({request.external_id})"
    facts = [f"template={request.template.code}", f"agent={request.shared_agent or 'dedicated'}"]
    facts += [f"domain={request.domain}"] * bool(request.domain) + ["first_load=yes"] * request.first_load
    asked = _("asked of the customer")
    for each in request.variables:
        shown = "••••" if each.secret else json.dumps(each.value, ensure_ascii=False)
        facts.append(f"{each.key}=({asked})" if each.ask_customer else f"{each.key}={shown}")
    return f"{request.name} ({request.external_id}) {' '.join(facts)}"


def _notes(tenant: Tenant) -> list[str]:
    if not tenant.in_use:
        return [part for part in (tenant.get_state_display(), render_message(tenant.problem)) if part]
    # Here no page explains these needs, so they get more words.
    wordings = {
        Need.INSTALL_AGENT: _("The agent is still to be installed"),
        Need.NO_AGENT_TOKEN: _("No agent token: copy it from HorusETL"),
    }
    return [wordings.get(need) or str(need.label) for need in tenant.needs]
