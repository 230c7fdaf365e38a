"""What an upload's row says: where the file is, and what it is waiting for."""

from typing import TYPE_CHECKING

from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from filesrepo.models import Stage, Upload
from filesrepo.uploads import drops, spool
from portal.jobs.models import Job

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise


def annotate(rows: list[Upload]) -> list[Upload]:
    """Give each row `received`, `stranded`, `moving`, `waiting_job`, and a badge's `label` and `label_tone`."""
    under_way = [row for row in rows if row.under_way]
    queued = Job.objects.filter(state=Job.State.QUEUED, subject_type=Upload._meta.label_lower)
    theirs = Q(subject_id__in=[row.pk for row in under_way]) | Q(pk__in=[row.parcel_id for row in under_way])
    jobs = list(queued.filter(theirs).only("subject_id", "state", "held", "timeline"))
    stranded = drops.stranded(under_way)
    for row in rows:
        job = next((job for job in jobs if job.subject_id == row.pk or job.pk == row.parcel_id), None)
        received, is_stranded = spool.received(row), row.pk in stranded
        moving = (
            received and not is_stranded if row.state == Stage.RECEIVING else row.under_way and row.sent and not job
        )
        label, tone = _badge(row, job, received, is_stranded)
        vars(row).update(
            received=received, stranded=is_stranded, moving=moving, waiting_job=job, label=label, label_tone=tone
        )
    return rows


def _badge(row: Upload, waiting_job: Job | None, received: int, stranded: bool) -> tuple["StrOrPromise", str]:
    if stranded:
        return _("Paused") if received else _("Never sent"), "warn"
    if row.state == Stage.RECEIVING and not received:
        return _("Waiting for the sender"), "plain"
    if row.state != Stage.RECEIVING and waiting_job:
        return (_("Waiting for the platform"), "warn") if waiting_job.held else (_("Queued"), "plain")
    if row.state == Stage.DONE and not row.file_id:
        return _("Deleted since"), "plain"
    return row.get_state_display(), row.tone
