from django.apps import AppConfig
from django.db.models.signals import post_migrate

from portal.audit import guard


class AuditConfig(AppConfig):
    name = "portal.audit"

    def ready(self) -> None:
        post_migrate.connect(guard.install, sender=self)
