"""Deleting files. Each is marked, and one job for its tenant works through the marks."""

from itertools import groupby

from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext_lazy as _

from filesrepo import mirror
from filesrepo.models import File
from onboarding.models import Tenant
from portal import horusbi
from portal.audit import trail
from portal.core.phrases import phrase
from portal.horusbi.files import Files
from portal.jobs.kinds import Kind, Queue
from portal.jobs.models import Job
from portal.jobs.queueing import enqueue
from portal.jobs.running import Run
from portal.upstream import platform

DELETED = trail.action("file.deleted", _("Deleted a file"))
WRITEBACK = _(
    "A Cadastro (writeback) record, current or in its history, still uses this image, so the platform keeps it. "
    "Remove that reference first."
)


def marked() -> QuerySet[File]:
    return File.objects.filter(deleter__isnull=False)


@transaction.atomic
def request(files: list[File], actor: trail.Actor) -> None:
    for tenant, its_files in groupby(sorted(files, key=lambda file: file.tenant_id), lambda file: file.tenant):
        tenant.api()
        shelf = mirror.lock(tenant)
        File.objects.filter(pk__in=[file.pk for file in its_files]).update(deleter=actor.remember(), problem=None)
        enqueue(DELETE, shelf, actor)


def _delete_marked(run: Run) -> None:
    tenant = Tenant.objects.get(pk=run.job.subject_id)
    files, waiting = Files(tenant.api()), marked().filter(tenant=tenant)
    while run.job.active:
        for file in waiting[:100]:
            run.check()
            _delete(run, files, tenant, file)
            run.progressed()
        with run.writing() as job:
            # Under the lock, so that a mark made now is either seen here or brings a job of its own.
            mirror.lock(tenant)
            if not waiting.exists():
                kept = len(job.progress.get("kept", []))
                run.end(phrase(_("Files that the platform did not delete: %(count)s."), count=kept) if kept else None)


def _delete(run: Run, files: Files, tenant: Tenant, file: File) -> None:
    try:
        files.delete(file.platform_id)
    except horusbi.Unauthorized:
        raise
    except horusbi.Refusal as refusal:
        why = phrase(WRITEBACK) if refusal.cause is horusbi.Cause.WRITEBACK else platform.explain(refusal)
        with run.writing() as job:
            File.objects.filter(pk=file.pk).update(deleter=None, problem=why)
            job.progress.setdefault("kept", []).append(file.pk)
            run.note(_("“%(name)s” was not deleted. %(why)s"), name=file.name, why=why)
    else:
        with run.writing():
            mirror.forget(tenant, file.platform_id)
            deleter = trail.Actor.recall(file.deleter) if file.deleter else run.actor
            trail.record(deleter, DELETED, tenant=tenant, target=file.name, file=file.platform_id)


def _unmark(job: Job) -> None:
    if job.state != Job.State.SUCCEEDED:
        why = phrase(_("The deletion was not confirmed. %(why)s"), why=job.error or "")
        marked().filter(tenant_id=job.subject_id).update(deleter=None, problem=why)


DELETE = Kind("delete_files", _("Delete files"), Queue.HOUSEKEEPING, _delete_marked, _unmark, overwrites=True)
