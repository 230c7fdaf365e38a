from django.db import models


class CacheEntry(models.Model):
    """The table of Django's database cache, which counts sign-in attempts. As a model, `migrate` creates it."""

    cache_key = models.CharField(primary_key=True, max_length=255)
    value = models.TextField()
    expires = models.DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()
