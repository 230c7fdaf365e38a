from django.contrib.auth.models import User
from django.db import models


class CacheEntry(models.Model):
    """The table of Django's database cache, which counts sign-in attempts. As a model, `migrate` creates it."""

    cache_key = models.CharField(primary_key=True, max_length=255)
    value = models.TextField()
    expires = models.DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()


class Invitation(models.Model):
    """Lets a person choose how they sign in, once. It is deleted when it is used or replaced."""

    user = models.OneToOneField(User, models.CASCADE, related_name="+")
    # Of the link's token. Blank where a command printed a password in place of a link.
    digest = models.CharField(max_length=64, blank=True)
    expires_at = models.DateTimeField()
    # `restore_guard.stamp()`: a restored database must not bring back an invitation that has been used since.
    stamp = models.CharField(max_length=100)
    made_by = models.ForeignKey(User, models.CASCADE, null=True, related_name="+")

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.user.username


class Identity(models.Model):
    """A person's account at the company's OpenID Connect issuer."""

    user = models.OneToOneField(User, models.CASCADE, related_name="+")
    issuer = models.CharField(max_length=500)
    subject = models.CharField(max_length=255)
    bound_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="one_person_per_subject")]


class Preference(models.Model):
    """The language in which a person last signed in, which is the one to write to them in."""

    user = models.OneToOneField(User, models.CASCADE, related_name="+")
    language = models.CharField(max_length=10)

    class Meta:
        default_permissions = ()
