from django.apps import AppConfig
from django.db.models.signals import post_migrate

from portal.audit import triggers


class AuditConfig(AppConfig):
    name = "portal.audit"

    def ready(self) -> None:
        post_migrate.connect(triggers.install, sender=self)
