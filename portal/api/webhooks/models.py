from datetime import timedelta
from typing import Any, Self

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from portal.crypto.fields import EncryptedField

# A receiver that is only restarting is no news.
FAILING_AFTER = timedelta(minutes=5)


class EventType(models.TextChoices):
    """Receivers match on these codes, so they never change. docs/webhooks.md gives the shape of each."""

    STATE = "tenant.state_changed", _("A tenant's state changed")
    NEEDS = "tenant.needs_changed", _("A tenant's needs changed")
    STAGE = "tenant.stage_reached", _("A tenant reached a stage")
    CUSTOMER = "customer.step_taken", _("A customer took a step")
    FILE = "file.stored", _("A file was stored")
    BATCH_ENDED = "batch.ended", _("A batch or rollout ended")
    BATCH_PAUSED = "batch.paused", _("A batch or rollout paused")
    PLATFORM_DOWN = "platform.down", _("The platform went down")
    PLATFORM_BACK = "platform.back", _("The platform came back")
    TEST = "webhook.test", _("Test event")


class Service(models.TextChoices):
    SLACK = "slack", "Slack"
    TEAMS = "teams", "Microsoft Teams"
    GOOGLE_CHAT = "google_chat", "Google Chat"


class EndpointQuerySet(models.QuerySet["Endpoint"]):
    def failing(self, since: Any = None) -> Self:
        return self.filter(enabled=True, failing_since__lte=since or timezone.now() - FAILING_AFTER)


class Endpoint(models.Model):
    """Where events go: a program's webhook or, if it has a `service`, a chat channel."""

    name = models.CharField(_("name"), max_length=80)
    service = models.CharField(max_length=20, choices=Service, blank=True)
    url = EncryptedField()
    # All that is ever shown of the URL.
    masked_url = models.CharField(max_length=300)
    secret = EncryptedField()
    event_types = models.JSONField(default=list)
    language = models.CharField(max_length=10, default=settings.LANGUAGE_CODE)
    enabled = models.BooleanField(default=True)

    consecutive_failures = models.PositiveIntegerField(default=0)
    failing_since = models.DateTimeField(null=True)
    # Why the latest attempt failed, as a message.
    problem = models.JSONField(null=True)
    # It is not called before this time.
    resting_until = models.DateTimeField(default=timezone.now)

    objects = EndpointQuerySet.as_manager()

    class Meta:
        verbose_name = _("webhook")
        verbose_name_plural = _("webhooks")
        default_permissions = ("change",)

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("webhooks:endpoint", args=[self.pk])

    @property
    def event_labels(self) -> list[str]:
        return [str(each.label) for each in EventType if each in self.event_types]


class DeliveryQuerySet(models.QuerySet["Delivery"]):
    def pending(self) -> Self:
        return self.filter(state=Delivery.State.PENDING)

    def due(self) -> Self:
        return self.pending().filter(due_at__lte=timezone.now())


class Delivery(models.Model):
    """One event on its way to one endpoint."""

    class State(models.TextChoices):
        PENDING = "pending", _("Waiting")
        DELIVERED = "delivered", _("Delivered")
        FAILED = "failed", _("Given up")

    # No constraints: checking them would lock rows, and deleting an endpoint could fail the change that is reported.
    endpoint = models.ForeignKey(Endpoint, models.CASCADE, related_name="deliveries", db_constraint=False)
    tenant_id = models.BigIntegerField(null=True, db_index=True)
    # Random, so that a restored database cannot give an old id to a new event.
    event_id = models.CharField(max_length=40)
    event_type = models.CharField(max_length=40, choices=EventType)
    # Sent as it is, every time.
    body = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    state = models.CharField(max_length=10, choices=State, default=State.PENDING)
    # These two start again when a person resends it.
    queued_at = models.DateTimeField(default=timezone.now, db_index=True)
    attempts = models.PositiveIntegerField(default=0)
    due_at = models.DateTimeField(default=timezone.now)
    attempted_at = models.DateTimeField(null=True)
    problem = models.JSONField(null=True)

    objects = DeliveryQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["endpoint", "state", "attempts", "id"], name="delivery_in_line")]

    @property
    def tone(self) -> str:
        return {"delivered": "good", "failed": "bad"}.get(self.state, "warn" if self.problem else "plain")
