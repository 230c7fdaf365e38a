from django.db import models


class ListingOrder(models.Model):
    """The order in which the platform last listed its tenants. It says where to look, and proves nothing."""

    platform_ids = models.JSONField()
    page_size = models.PositiveIntegerField()
    newest_first = models.BooleanField()
    read_at = models.DateTimeField()

    class Meta:
        default_permissions = ()
