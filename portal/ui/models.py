from django.db import models


class Submission(models.Model):
    """One sending of a form, and the answer that a repeat of it gets. See submissions.py."""

    key = models.CharField(max_length=64, primary_key=True)
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)
    # Empty while the view runs. Encrypted with a key that only the same request can give.
    answer = models.BinaryField(default=b"")

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.key
