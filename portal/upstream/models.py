from typing import Self

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from portal.core.messages import Message

PLATFORM_DOWN = Message(
    "waiting_for_platform", _("The platform is not answering. This carries on by itself when it is back.")
)
TOKEN_REJECTED = Message(
    "waiting_for_client_token",
    _(
        "The platform rejects the client token. This carries on by itself once an administrator has corrected "
        "HORUSBI_CLIENT_TOKEN and restarted the portal."
    ),
)


class OutageQuerySet(models.QuerySet["Outage"]):
    def open(self) -> Self:
        return self.filter(ended_at=None)


class Outage(models.Model):
    """A time in which the platform was down or rejected the client token. At most one is open."""

    began_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True)
    rejects_token = models.BooleanField()
    # False if only the client token is rejected: calls with a Tenant Token then go on.
    holds_everything = models.BooleanField()
    # When either of those two last changed.
    changed_at = models.DateTimeField(default=timezone.now)
    # What the latest probe met, such as "HTTP 503".
    detail = models.CharField(max_length=200)
    next_probe_at = models.DateTimeField()

    objects = OutageQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(models.Value(1), condition=models.Q(ended_at=None), name="one_open_outage")
        ]

    @property
    def reason(self) -> Message:
        """Why work is waiting."""
        return TOKEN_REJECTED if self.rejects_token else PLATFORM_DOWN

    @property
    def seconds(self) -> float:
        # Never negative, though the clock may have stepped back.
        return abs((self.ended_at or timezone.now()) - self.began_at).total_seconds()


class Finding(models.Model):
    """How the platform was seen to behave on one point that its documentation leaves open."""

    point = models.CharField(primary_key=True, max_length=60)
    result = models.CharField(max_length=30)
    found_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()
        permissions = [("check_platform", "Can run the platform check")]
