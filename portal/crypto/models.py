import uuid
from datetime import datetime, timedelta
from typing import Self

from django.conf import settings
from django.db import models
from django.utils import timezone

from portal.crypto.fields import EncryptedField


class Installation(models.Model):
    """One row: the platform that this database mirrors, and a value that only its key opens."""

    platform = models.CharField(max_length=500)
    canary = EncryptedField()

    class Meta:
        default_permissions = ()


def in_a_day() -> datetime:
    return timezone.now() + timedelta(days=1)


class DraftQuerySet(models.QuerySet["Draft"]):
    def live(self) -> Self:
        return self.filter(expires_at__gt=timezone.now())


class Draft(models.Model):
    """What one person has typed or uploaded but not yet sent."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.CASCADE, related_name="+")
    purpose = models.CharField(max_length=60)
    # Names what the content was copied from, so that erasing the one can erase the other.
    subject = models.CharField(max_length=100, blank=True, db_index=True)
    content = EncryptedField()
    expires_at = models.DateTimeField(default=in_a_day, db_index=True)

    objects = DraftQuerySet.as_manager()

    class Meta:
        default_permissions = ()
