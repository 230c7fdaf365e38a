import sys
import time
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError
from django.db import transaction
from django.db.models import Sum
from django.utils.translation import gettext as _
from rich import progress
from rich.console import Console

from filesrepo.mirror import listing
from filesrepo.models import UNDER_WAY, Stage, Upload
from filesrepo.uploads import admission, services, spool
from filesrepo.uploads.admission import Choice, UploadRequest
from onboarding.models import State, Tenant
from portal.audit.trail import Actor
from portal.core.messages import Message, render_message
from portal.horusbi.files import Files
from portal.jobs.models import Worker
from portal.jobs.types import Queue
from portal.ops.commands import PortalCommand, unreadable

HAND_OVER_SECONDS = 0.05


def version(path: Path) -> str:
    return f"{path.resolve()} {path.stat().st_mtime_ns}"


class Command(PortalCommand):
    help = "Queue files for upload to a tenant. If any of them cannot go, none is queued."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("external_id", metavar="EXTERNAL_ID")
        parser.add_argument("paths", metavar="PATH", nargs="+", type=Path)
        in_use = parser.add_mutually_exclusive_group()
        in_use.add_argument("--replace", action="store_true", help="overwrite files that have the same name")
        in_use.add_argument("--skip-existing", action="store_true", help="leave out files whose name is in use")
        parser.add_argument("--wait", action="store_true", help="show progress; exit 0 only if every file is stored")

    def handle(self, *args: Any, external_id: str, paths: list[Path], **options: Any) -> None:
        tenant = Tenant.objects.filter(external_id=external_id).first()
        if tenant and not tenant.on_platform and tenant.state != State.DISCARDED:
            text = _("The request for “%(name)s” stands at “%(state)s”. Finish it in the portal first.")
            raise CommandError(text % {"name": tenant.name, "state": tenant.get_state_display()})
        if tenant is None or not tenant.on_platform:
            text = _("No tenant on the platform has the external_id “%(id)s”. Check it, or run sync.")
            raise CommandError(text % {"id": external_id})
        actor = Actor.command()
        offers = {path: self.offer(path, Choice.REPLACE if options["replace"] else Choice.ASK) for path in paths}
        admission.inspect(Files(tenant.api()), tenant, list(offers.values()))
        with transaction.atomic():
            admission.admit(tenant, list(offers.values()), actor)
            problems = [(path, self.problem(offer, options["skip_existing"])) for path, offer in offers.items()]
            if lines := [f"{path}: {problem}" for path, problem in problems if problem]:
                raise CommandError("\n".join([_("Nothing was queued."), *lines]))

        self.queue(offers, actor)
        self.stdout.write(_("Queued: %(count)s.") % {"count": sum(bool(offer.upload) for offer in offers.values())})
        if Queue.UPLOADS in Worker.objects.unserved_queues():
            self.stderr.write(_("No upload worker is running. The files wait until one is started."), style_func=str)
        if listing.platform_is_down():
            text = _("The platform is unavailable. The files wait, and their names are checked when it returns.")
            self.stderr.write(text, style_func=str)
        if options["wait"]:
            self.wait({upload.pk for offer in offers.values() if (upload := offer.upload or offer.holders.upload)})

    def offer(self, path: Path, choice: Choice) -> UploadRequest:
        try:
            if path.exists() and not path.is_file():
                raise CommandError(_("%(path)s is not a file. Name the files one by one.") % {"path": path})
            path.open("rb").close()
            return UploadRequest(path.name, path.stat().st_size, version=version(path), choice=choice)
        except OSError as error:
            raise unreadable(path, error) from None

    def problem(self, offer: UploadRequest, skip: bool) -> str:
        if offer.refusal:
            return str(offer.refusal)
        begun = offer.upload or offer.holders.upload
        if begun and begun.replaces and begun.state == Stage.RECEIVING and offer.choice != Choice.REPLACE:
            return _("A replacement of this file is unfinished. Pass --replace, or cancel it on the Uploads page.")
        if begun and begun != offer.upload and services.is_paused(begun) and not offer.holders.files:
            return _("An interrupted upload holds this name. Resume it, or cancel it on the Uploads page.")
        if offer.upload or skip:
            return ""
        if offer.choice == Choice.REPLACE:
            return render_message(offer.holders.obstacle(offer.size)) + " " + _("To keep both, rename the new file.")
        return _("The name is in use. Rename the file, or pass --replace or --skip-existing.")

    def queue(self, offers: dict[Path, UploadRequest], actor: Actor) -> None:
        """Files that were copied within a moment are handed over together, so that small ones can share a job."""
        copied, due = [], time.monotonic() + HAND_OVER_SECONDS
        try:
            for path, offer in offers.items():
                if offer.upload is None:
                    self.stdout.write(_("%(name)s: skipped, the name is in use.") % {"name": offer.name})
                    continue
                for warning in offer.holders.warnings() if offer.upload.replaces else []:
                    self.stderr.write(f"{offer.name}: {render_message(warning)}", style_func=str)
                if offer.upload.state == Stage.RECEIVING:
                    self.copy(path, offer, offer.upload, actor)
                    copied.append(offer.upload)
                if time.monotonic() > due:
                    services.hand_over(copied, actor)
                    copied, due = [], time.monotonic() + HAND_OVER_SECONDS
        finally:
            services.hand_over(copied, actor)

    def copy(self, path: Path, offer: UploadRequest, upload: Upload, actor: Actor) -> None:
        """Into the spool, so that the file may change or go once the command has returned."""
        try:
            with path.open("rb") as source:

                def read(size: int) -> bytes:
                    block = source.read(size)
                    if (not block or source.tell() == upload.size) and version(path) != offer.version:
                        raise OSError(0, _("the file changed while it was being read"))
                    return block

                services.receive(upload, source.seek(spool.received(upload)), read, actor)
        except spool.Moved:
            self.stderr.write(_("%(name)s: another command has taken it over.") % {"name": offer.name}, style_func=str)
        except OSError as error:
            why = Message(
                "upload_copy_failed",
                _("%(path)s: %(cause)s. Run the command again."),
                path=str(path),
                cause=error.strerror,
            )
            services.cancel(upload, actor, why)
            raise CommandError(render_message(why)) from None

    def wait(self, ids: set[int]) -> None:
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
        if failed := sum(upload.state != Stage.DONE for upload in ended):
            raise CommandError(_("Not stored: %(count)s. Retry them on the Uploads page.") % {"count": failed})
