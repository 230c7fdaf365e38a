import sys
import time
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError
from django.db import transaction
from django.db.models import Sum
from django.utils.translation import gettext as _

from filesrepo.mirror import listing
from filesrepo.models import UNDER_WAY, Upload, UploadState
from filesrepo.uploads import actions, local_files, receiving, spool
from filesrepo.uploads.inboxes import Inbox
from filesrepo.uploads.receiving import Choice, UploadRequest
from onboarding.models import State
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.core.messages import render_message
from portal.horusbi.files import Files
from portal.jobs.models import Worker
from portal.jobs.types import Queue
from portal.ops.commands import TENANT_HELP, PortalCommand, find_tenant

# Files are queued after so many or so long, so that the first are on their way while the rest are written to disk.
QUEUE_EVERY_FILES, QUEUE_EVERY_SECONDS = 30, 0.05


class Command(PortalCommand):
    help = "Queue files for upload to a tenant. If any of them cannot go, none is queued."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("external_id", metavar="EXTERNAL_ID", help=TENANT_HELP)
        parser.add_argument("paths", metavar="PATH", nargs="+", type=Path)
        in_use = parser.add_mutually_exclusive_group()
        in_use.add_argument("--replace", action="store_true", help="overwrite files that have the same name")
        in_use.add_argument("--skip-existing", action="store_true", help="leave out files whose name is in use")
        parser.add_argument("--wait", action="store_true", help="show progress; exit 0 only if every file is stored")

    def handle(self, *args: Any, external_id: str, paths: list[Path], **options: Any) -> None:
        tenant = find_tenant(external_id)
        if tenant.state == State.CLOSED:
            raise CommandError(_("“%(name)s” is closed, so it takes no files.") % {"name": tenant.name})
        if not tenant.on_platform and tenant.state != State.DISCARDED:
            text = _("The request for “%(name)s” stands at “%(state)s”. Finish it in the portal first.")
            raise CommandError(text % {"name": tenant.name, "state": tenant.get_state_display()})
        if not tenant.on_platform:
            text = _("No tenant on the platform has the external_id “%(id)s”. Check it, or run sync.")
            raise CommandError(text % {"id": external_id})
        actor = Actor.command()
        choice = Choice.REPLACE if options["replace"] else Choice.ASK
        requests = {path: local_files.request_for(path, choice) for path in paths}
        receiving.check_names(Files(tenant.api()), tenant, list(requests.values()))
        with transaction.atomic():
            receiving.create_uploads(tenant, list(requests.values()), actor)
            problems = [(path, self.problem(request, options["skip_existing"])) for path, request in requests.items()]
            if lines := [f"{path}: {problem}" for path, problem in problems if problem]:
                raise CommandError("\n".join([_("Nothing was queued."), *lines]))

        self.queue(requests, actor)
        self.stdout.write(
            _("Queued: %(count)s.") % {"count": sum(bool(request.upload) for request in requests.values())}
        )
        if Queue.UPLOADS in Worker.objects.unserved_queues():
            self.stderr.write(_("No upload worker is running. The files wait until one is started."), style_func=str)
        if listing.platform_is_down():
            text = _("The platform is unavailable. The files wait, and their names are checked when it returns.")
            self.stderr.write(text, style_func=str)
        if options["wait"]:
            self.wait(
                {upload.pk for request in requests.values() if (upload := request.upload or request.conflict.upload)}
            )

    def problem(self, request: UploadRequest, skip: bool) -> str:
        if request.error:
            return str(request.error)
        begun = request.upload or request.conflict.upload
        if begun and begun.replaces and begun.state == UploadState.RECEIVING and request.choice != Choice.REPLACE:
            return _("A replacement of this file is unfinished. Pass --replace, or cancel it on the Uploads page.")
        if begun and begun != request.upload and spool.is_paused(begun) and not request.conflict.files:
            return _("An interrupted upload holds this name. Resume it, or cancel it on the Uploads page.")
        if request.upload or skip:
            return ""
        if request.choice == Choice.REPLACE:
            return (
                render_message(request.conflict.obstacle(request.size)) + " " + _("To keep both, rename the new file.")
            )
        return _("The name is in use. Rename the file, or pass --replace or --skip-existing.")

    def queue(self, requests: dict[Path, UploadRequest], actor: Actor) -> None:
        """Spool and queue the files. Those copied within a moment go together, so that small ones can share a job."""
        copied, due = [], time.monotonic() + QUEUE_EVERY_SECONDS
        try:
            for path, request in requests.items():
                if request.upload is None:
                    self.stdout.write(_("%(name)s: skipped, the name is in use.") % {"name": request.name})
                    continue
                for warning in request.conflict.warnings() if request.upload.replaces else []:
                    self.stderr.write(f"{request.name}: {render_message(warning)}", style_func=str)
                if request.upload.state == UploadState.RECEIVING:
                    self.copy(path, request, actor)
                    copied.append(request.upload)
                if len(copied) == QUEUE_EVERY_FILES or time.monotonic() > due:
                    receiving.queue_received(copied, actor)
                    copied, due = [], time.monotonic() + QUEUE_EVERY_SECONDS
        finally:
            receiving.queue_received(copied, actor)

    def copy(self, path: Path, request: UploadRequest, actor: Actor) -> None:
        try:
            local_files.copy(path, request, Inbox(actor=actor))
        except spool.OffsetMismatch:
            self.stderr.write(
                _("%(name)s: another command has taken it over.") % {"name": request.name}, style_func=str
            )
        except ServiceError as error:
            actions.cancel(request.upload, actor, error.message)
            raise

    def wait(self, ids: set[int]) -> None:
        # Here, since loading them would delay the first file of every other run.
        from rich import progress
        from rich.console import Console

        rows = Upload.objects.filter(pk__in=ids)
        columns = [progress.BarColumn(), progress.DownloadColumn(binary_units=True), progress.TransferSpeedColumn()]
        console = Console(file=sys.stderr)
        with progress.Progress(*columns, progress.TimeRemainingColumn(), console=console, transient=True) as bar:
            task = bar.add_task("", total=sum(upload.size for upload in rows))
            while rows.filter(state__in=UNDER_WAY).exists():
                bar.update(task, **rows.aggregate(completed=Sum("sent")))
                time.sleep(0.2)
        ended = list(rows.order_by("pk"))
        for upload in ended:
            self.stdout.write(f"{upload.name}: {upload.get_state_display()}. {render_message(upload.problem)}".strip())
        if failed := sum(upload.state != UploadState.DONE for upload in ended):
            raise CommandError(_("Not stored: %(count)s. Retry them on the Uploads page.") % {"count": failed})
