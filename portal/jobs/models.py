from datetime import datetime, timedelta
from typing import Any, Self

from django.apps import apps
from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from portal.audit.models import Via
from portal.audit.trail import Actor
from portal.core.messages import Message
from portal.core.prepared import prepared
from portal.crypto.fields import EncryptedField
from portal.jobs.types import JOB_TYPES, Queue

ACTIVE = ("queued", "running")


class JobQuerySet(models.QuerySet["Job"]):
    def active(self) -> Self:
        return self.filter(state__in=ACTIVE)

    def about(self, subject: models.Model | None) -> Self:
        return self.filter(**subject_columns(subject))

    def due(self) -> Self:
        """Waiting for a worker, or left behind by one."""
        return self.active().filter(due_at__lte=timezone.now(), held=False)


def subject_columns(subject: models.Model | None) -> dict[str, Any]:
    return {"subject_type": subject._meta.label_lower if subject else "", "subject_id": subject.pk if subject else 0}


class Job(models.Model):
    """A piece of background work and all that is known about it. The broker carries only its id."""

    class State(models.TextChoices):
        QUEUED = "queued", _("Queued")
        RUNNING = "running", _("Running")
        SUCCEEDED = "succeeded", _("Done")
        FAILED = "failed", _("Failed")
        CANCELLED = "cancelled", _("Cancelled")

    kind = models.CharField(_("job"), max_length=60)
    queue = models.CharField(_("queue"), max_length=20, choices=Queue)
    subject_type = models.CharField(max_length=60, blank=True)
    subject_id = models.BigIntegerField(default=0)
    subject_name = models.TextField(_("subject"), blank=True)
    # The subject's `job_group`, which is its tenant. Groups share a worker's threads: see `fairness`.
    group = models.BigIntegerField(null=True)
    requester = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+", verbose_name=_("requested by")
    )
    arguments = models.JSONField(default=dict)
    # Erased when the job ends.
    secret = EncryptedField()

    state = models.CharField(_("state"), max_length=10, choices=State, default=State.QUEUED)
    attempts = models.PositiveIntegerField(_("attempts"), default=0)
    consecutive_failures = models.PositiveIntegerField(default=0)
    # While queued, the time of the next attempt; while running, the end of the lease; while held, the
    # `since` of its `Hold`.
    due_at = models.DateTimeField(default=timezone.now)
    # It waits to be released, and not for a time.
    held = models.BooleanField(default=False)
    lease = models.UUIDField(null=True)
    published_at = models.DateTimeField(null=True)
    progress = models.JSONField(default=dict)
    timeline = models.JSONField(default=list)
    error = models.JSONField(null=True)
    created_at = models.DateTimeField(_("requested"), default=timezone.now)
    finished_at = models.DateTimeField(_("finished"), null=True, db_index=True)

    objects = JobQuerySet.as_manager()

    class Meta:
        verbose_name = _("job")
        verbose_name_plural = _("jobs")
        default_permissions = ("view",)
        constraints = [
            models.UniqueConstraint(
                fields=["kind", "subject_type", "subject_id"],
                condition=models.Q(state__in=ACTIVE),
                name="one_active_job_per_kind_and_subject",
            )
        ]
        indexes = [
            models.Index(fields=["state", "queue", "due_at"], name="job_due"),
            models.Index(fields=["subject_type", "subject_id"], name="job_subject"),
            models.Index(fields=["queue"], condition=models.Q(held=True), name="job_held"),
        ]

    def __str__(self) -> str:
        return str(JOB_TYPES[self.kind].label) if self.kind in JOB_TYPES else self.kind

    def get_absolute_url(self) -> str:
        return reverse("admin:jobs_job_change", args=[self.pk])

    @property
    def active(self) -> bool:
        return self.state in ACTIVE

    @property
    def requester_name(self) -> str:
        """The person or the API key that asked for it."""
        return str(self.requester or self.arguments.get("by_key", ""))

    @property
    def actor(self) -> Actor:
        """The portal, acting for whoever asked for the job. Pass it to `enqueue` for a job that carries this one on."""
        return Actor(Via.SYSTEM, self.requester, self.requester_name, rollout=self.rollout)

    @property
    def rollout(self) -> int | None:
        return self.arguments.get("rollout")

    @property
    def state_label(self) -> str:
        return str(_("Waiting for the platform")) if self.held else self.get_state_display()

    @property
    def tone(self) -> str:
        if self.held:
            return "warn"
        return {"queued": "busy", "running": "busy", "succeeded": "good", "failed": "bad"}.get(self.state, "plain")

    def subject(self) -> Any:
        return apps.get_model(self.subject_type).objects.filter(pk=self.subject_id).first() if self.subject_id else None

    def add_step(self, what: Message) -> None:
        # A long wait repeats itself; the first time says it all.
        if not self.timeline or self.timeline[-1]["what"] != what:
            self.timeline.append({"at": timezone.now().isoformat(), "what": what})

    def steps(self) -> list[tuple[datetime, Message]]:
        return [(datetime.fromisoformat(step["at"]), step["what"]) for step in self.timeline]


class WorkerManager(models.Manager["Worker"]):
    def alive(self) -> models.QuerySet["Worker"]:
        return self.filter(seen_at__range=_recent())

    def unserved_queues(self) -> list[Queue]:
        served = {queue for (queue,) in _queues_seen(*_recent())}
        return [queue for queue in Queue if queue not in served]


def _recent() -> tuple[datetime, datetime]:
    now = timezone.now()
    # A heartbeat far ahead is left over from before the clock stepped back.
    return now - timedelta(seconds=settings.JOB_LEASE_SECONDS), now + timedelta(minutes=1)


@prepared
def _queues_seen(since: Any, until: Any) -> Any:
    return Worker.objects.filter(seen_at__gte=since, seen_at__lte=until).values_list("queue")


class Worker(models.Model):
    """The heartbeat of one worker process for one queue."""

    name = models.CharField(primary_key=True, max_length=300)
    queue = models.CharField(max_length=20, choices=Queue)
    threads = models.PositiveIntegerField()
    busy = models.PositiveIntegerField()
    # Route -> seconds taken by its latest calls, with None for each that failed. See `signals.before_heartbeat`.
    latencies = models.JSONField(default=dict)
    seen_at = models.DateTimeField()
    # The fingerprint of the key that it encrypts with.
    key = models.CharField(max_length=64, blank=True)

    objects = WorkerManager()

    class Meta:
        default_permissions = ()


class WorkerPresence(models.Model):
    """One row: when any worker last ran, and when the latest long time without one ended."""

    seen_at = models.DateTimeField()
    returned_at = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()


class Counter(models.Model):
    """A figure that only grows. See `counters`."""

    name = models.CharField(max_length=60)
    # A JSON list.
    labels = models.CharField(max_length=300)
    value = models.FloatField(default=0)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["name", "labels"], name="one_counter_per_name_and_labels")]
