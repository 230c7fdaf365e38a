from django.db import models


class StatusWord(models.Model):
    """A status that came with a good `created: true` answer, and so may be the platform's word for "done"."""

    word = models.CharField(primary_key=True, max_length=255)
    # The latest tenant that was created with it.
    platform_id = models.CharField(max_length=64)
    # A later read of that tenant showed the same word.
    confirmed = models.BooleanField(default=False)

    class Meta:
        default_permissions = ()
