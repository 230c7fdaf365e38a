from typing import Any, Self

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from portal.core.text import fold
from portal.crypto.fields import EncryptedField
from portal.crypto.keys import fingerprint


class AgentQuerySet(models.QuerySet["Agent"]):
    def shared(self) -> Self:
        """The only agents that may be offered to a new tenant."""
        return self.filter(dedicated=False).order_by("name")


class Agent(models.Model):
    name = models.CharField(_("name"), max_length=300)
    dedicated = models.BooleanField(_("dedicated"), default=False)
    token = EncryptedField()
    token_fingerprint = models.CharField(max_length=64, null=True, unique=True)
    installed_at = models.DateTimeField(null=True)
    installed_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    search_text = models.TextField(editable=False)

    objects = AgentQuerySet.as_manager()

    class Meta:
        verbose_name = _("agent")
        verbose_name_plural = _("agents")
        default_permissions = ("view", "add", "change")
        permissions = [("reveal_agent_token", "Can reveal a dedicated agent's token")]

    def __str__(self) -> str:
        return self.name

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.search_text = fold(self.name)
        self.token_fingerprint = fingerprint(self.token) if self.token else None
        super().save(*args, **kwargs)

    def get_absolute_url(self) -> str:
        return reverse("admin:onboarding_agent_change", args=[self.pk])

    @property
    def awaits_installation(self) -> bool:
        return self.dedicated and self.installed_at is None
