from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from onboarding.models import Tenant


class Batch(models.Model):
    """One imported sheet. Change it only inside `flow.steering`."""

    class State(models.TextChoices):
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
    # Why it stopped, as a phrase.
    reason = models.JSONField(null=True)
    # Run one row, then pause.
    trial = models.BooleanField(default=False)
    # The latest run of failures of one kind.
    streak_kind = models.CharField(max_length=30, blank=True)
    streak = models.PositiveIntegerField(default=0)
    # A moving average of the time that a row takes.
    row_seconds = models.FloatField(null=True)
    mail_language = models.CharField(max_length=10)
    # The owner has been written to since a person last started it.
    told = models.BooleanField(default=False)
    created_at = models.DateTimeField(_("requested"), default=timezone.now)
    finished_at = models.DateTimeField(_("finished"), null=True)

    class Meta:
        verbose_name = _("batch")
        verbose_name_plural = _("batches")
        default_permissions = ("view",)
        permissions = [("run_batch", "Can import spreadsheets and steer batches")]

    def __str__(self) -> str:
        return f"#{self.pk} {self.name}"

    def get_absolute_url(self) -> str:
        return reverse("admin:batches_batch_change", args=[self.pk])

    @property
    def over(self) -> bool:
        return self.state in (self.State.FINISHED, self.State.CANCELLED)

    @property
    def tone(self) -> str:
        return {"preparing": "busy", "running": "busy", "paused": "warn", "finished": "info"}.get(self.state, "plain")


class Row(models.Model):
    """A sheet's row. How its tenant fares is read from the tenant, which a person may also act on."""

    class Stage(models.TextChoices):
        WAITING = "waiting"
        RELEASED = "released"
        SKIPPED = "skipped", _("Skipped")
        INVALID = "invalid", _("Not imported")
        REPLACED = "replaced", _("Replaced by a later batch")

    batch = models.ForeignKey(Batch, models.CASCADE, related_name="rows", db_index=False)
    number = models.PositiveIntegerField()
    stage = models.CharField(max_length=10, choices=Stage)
    # No constraint: checking it locks the tenant, which deadlocks with a worker that is ending that tenant's row.
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, related_name="batch_rows", db_constraint=False)
    # Only on a row that was left out, and so has no tenant.
    name = models.CharField(max_length=255, blank=True)
    external_id = models.CharField(max_length=255, blank=True)
    errors = models.TextField(blank=True)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["batch", "number"], name="one_row_per_number")]
        indexes = [models.Index(fields=["batch", "stage", "number"], name="row_by_stage")]

    @property
    def own(self) -> bool:
        """Whether the tenant is this batch's work."""
        return self.stage in OWN


OWN = (Row.Stage.WAITING, Row.Stage.RELEASED)
