from datetime import datetime
from typing import Self

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from onboarding.models import Tenant
from portal.core.messages import render_message
from portal.crypto.fields import EncryptedField

RUN_BATCH = "batches.run_batch"
MAX_FAILURES = 3


class Batch(models.Model):
    """An imported sheet or, if it has an `action`, a rollout. Change it only inside `scheduling.lock_batch`."""

    class State(models.TextChoices):
        # A rollout that nobody has confirmed yet.
        PLANNING = "planning", _("Reading the platform")
        PREVIEW = "preview", _("Preview")
        SCHEDULED = "scheduled", _("Scheduled")
        # A sheet whose first rows are still to be stored.
        PREPARING = "preparing", _("Preparing")
        RUNNING = "running", _("Running")
        PAUSED = "paused", _("Paused")
        FINISHED = "finished", pgettext_lazy("batch", "Finished")
        CANCELLED = "cancelled", pgettext_lazy("batch", "Cancelled")

    name = models.CharField(_("file"), max_length=255)
    size = models.PositiveIntegerField(_("rows"))
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+", verbose_name=_("owner")
    )
    state = models.CharField(_("state"), max_length=10, choices=State, default=State.PREPARING, db_index=True)
    # Why it stopped, as a message.
    reason = models.JSONField(null=True)
    # It runs only to retry failed rows, and is cancelled again when they end.
    was_cancelled = models.BooleanField(default=False)
    # Run one row, then pause.
    trial = models.BooleanField(default=False)
    # The latest run of failures with one cause; for a rollout, all failures since it was last started.
    streak_cause = models.CharField(max_length=30, blank=True)
    streak = models.PositiveIntegerField(default=0)
    # A moving average of the time that a row takes.
    row_seconds = models.FloatField(null=True)
    mail_language = models.CharField(max_length=10)
    # The owner has been written to since a person last started it.
    notified = models.BooleanField(default=False)
    created_at = models.DateTimeField(_("requested"), default=timezone.now)
    finished_at = models.DateTimeField(_("finished"), null=True)
    # What a rollout's action was given. For a sheet, `requests`: how many of its rows ask for a tenant.
    options = models.JSONField(default=dict)

    # Rollouts only
    action = models.CharField(max_length=30, blank=True)
    title = models.JSONField(null=True)
    # The `Actor` who last confirmed, resumed or retried it, and in whose name the rows run.
    asker = models.JSONField(default=dict)
    # `restore_guard.stamp()` of that consent.
    stamp = models.CharField(max_length=100, blank=True)
    starts_at = models.DateTimeField(null=True)
    max_failures = models.PositiveIntegerField(default=MAX_FAILURES)
    # `Action.width` goes by this.
    succeeded = models.PositiveIntegerField(default=0)
    # The secrets or files that it was given have been erased.
    erased = models.BooleanField(default=False)

    class Meta:
        verbose_name = _("batch")
        verbose_name_plural = _("batches")
        default_permissions = ("view",)
        permissions = [("run_batch", "Can import spreadsheets and steer batches")]

    def __str__(self) -> str:
        return f"#{self.pk} {render_message(self.title) or self.name}"

    def get_absolute_url(self) -> str:
        return reverse("admin:batches_batch_change", args=[self.pk])

    def run(self, starts_at: datetime | None = None) -> None:
        """Set it going, now or later, with a clean slate."""
        self.state, self.starts_at = self.State.SCHEDULED if starts_at else self.State.RUNNING, starts_at
        self.reason, self.finished_at, self.streak, self.notified = None, None, 0, False

    @property
    def future_start(self) -> datetime | None:
        return self.starts_at if self.starts_at and self.starts_at > timezone.now() else None

    @property
    def over(self) -> bool:
        return self.state in (self.State.FINISHED, self.State.CANCELLED)

    @property
    def storing(self) -> bool:
        """Whether a sheet has rows that its job is still to store. Those that are stored do not wait for them."""
        return not (self.action or self.over or self.was_cancelled) and self.rows.count() < self.size

    @property
    def may_pause(self) -> bool:
        """Storing changes records, and only cancelling stops it."""
        return self.state in (self.State.RUNNING, self.State.SCHEDULED) and not self.storing

    @property
    def tone(self) -> str:
        tones = {"preparing": "busy", "running": "busy", "paused": "warn", "scheduled": "info", "finished": "info"}
        return tones.get(self.state, "plain")


PREVIEWS = (Batch.State.PLANNING, Batch.State.PREVIEW)
OPEN = (Batch.State.SCHEDULED, Batch.State.RUNNING, Batch.State.PAUSED)


class RowQuerySet(models.QuerySet["Row"]):
    def imported(self) -> "Row | None":
        """Among one tenant's rows, the sheet's row that asked for it."""
        return self.filter(stage__in=OWN).select_related("batch").last()

    def missed(self) -> Self:
        """A rollout's rows whose tenants are not as it asked."""
        partly_done = models.Q(outcome__code="rollout_partly_done")
        return self.filter(~models.Q(stage__in=[Row.Stage.DONE, Row.Stage.UNCHANGED]) | partly_done)

    def rolling(self) -> list["Row"]:
        """Among one tenant's rows, those of rollouts that are still to reach it, and the latest that has."""
        rows = self.exclude(batch__state__in=PREVIEWS).select_related("batch").defer("secret")
        coming = models.Q(stage__in=[Row.Stage.PENDING, Row.Stage.STARTED])
        latest = self.filter(stage__in=[Row.Stage.DONE, *FAILURES]).order_by("-first_job").values("pk")[:1]
        return list(rows.filter(coming | models.Q(pk__in=latest)).order_by("batch"))


class Row(models.Model):
    """One tenant of a batch. The outcome of a sheet's row is read from its tenant, as a person may also act on that."""

    class Stage(models.TextChoices):
        WAITING = "waiting"
        RELEASED = "released"
        SKIPPED = "skipped", _("Skipped")
        # Skipped for a request that had not yet made its tenant, and may never.
        SHARED = "shared", _("Requested elsewhere first")
        HIDDEN = "hidden", _("Hidden in the sheet")
        INVALID = "invalid", _("Not imported")
        REPLACED = "replaced", _("Replaced by a later batch")
        UPDATED = "updated", _("Record changed")
        # A rollout's row has one of these, or is skipped.
        PENDING = "pending", _("Waiting")
        STARTED = "started", _("In flight")
        DONE = "done", _("Done")
        UNCHANGED = "unchanged", _("Nothing to change")
        FAILED = "failed", _("Failed")
        UNSETTLED = "unsettled", _("Outcome unknown")
        CANCELLED = "cancelled", _("Cancelled")

    batch = models.ForeignKey(Batch, models.CASCADE, related_name="rows", db_index=False)
    number = models.PositiveIntegerField()
    stage = models.CharField(max_length=10, choices=Stage)
    # No constraint: checking it locks the tenant, which deadlocks with a worker that is ending that tenant's row.
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, related_name="batch_rows", db_constraint=False)
    # As the sheet had them. A row that was left out has no tenant, and a discarded request may lose its id.
    name = models.CharField(max_length=255, blank=True)
    external_id = models.CharField(max_length=255, blank=True)
    # Why it was left out, or what it is to do: as messages, or on older rows as text in the importer's language.
    remarks = models.JSONField(null=True)
    errors = models.TextField(blank=True)
    # The sheet had changed cells for it that were not applied.
    unapplied = models.BooleanField(default=False)

    # Rollouts only
    warnings = models.JSONField(default=list)
    # A digest of what mattered about the tenant when the person was shown it.
    version = models.CharField(max_length=64, blank=True)
    # Erased when the row will not run again.
    secret = EncryptedField()
    # The id of the job that last started it. Its other jobs come after that one.
    first_job = models.BigIntegerField(default=0)
    outcome = models.JSONField(null=True)
    # Cancelling a retry brings back the failure that it was to mend.
    stage_if_cancelled = models.CharField(max_length=10, default=Stage.CANCELLED.value)
    outcome_if_cancelled = models.JSONField(null=True)

    objects = RowQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["batch", "number"], name="one_row_per_number")]
        indexes = [models.Index(fields=["batch", "stage", "number"], name="row_by_stage")]

    def __str__(self) -> str:
        return self.name

    @property
    def job_group(self) -> int | None:
        return self.tenant_id

    @property
    def failed(self) -> bool:
        return self.stage in FAILURES

    @property
    def tone(self) -> str:
        tones = {"started": "busy", "done": "good", "updated": "good", "failed": "bad", "unsettled": "warn"}
        return tones.get(self.stage, "plain")

    @property
    def own(self) -> bool:
        """Whether the tenant is this batch's work."""
        return self.stage in OWN

    @property
    def counted(self) -> bool:
        return self.stage in COUNTED

    @property
    def error_text(self) -> str:
        if self.stage == self.Stage.CANCELLED:
            return ""
        return "\n".join(map(render_message, [self.outcome] if self.outcome else self.remarks or [])) or self.errors


class SchedulerLock(models.Model):
    """One row, which is locked to change any batch, because the limit of rows in flight spans them all."""

    class Meta:
        default_permissions = ()


FAILURES = (Row.Stage.FAILED, Row.Stage.UNSETTLED)
OWN = (Row.Stage.WAITING, Row.Stage.RELEASED)
# The rows that asked for a tenant which did not exist. They count by that tenant's state, whoever works on it.
COUNTED = (*OWN, Row.Stage.SHARED, Row.Stage.REPLACED)
