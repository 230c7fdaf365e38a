from django.apps import AppConfig
from django.db.models.signals import post_migrate


class AccessConfig(AppConfig):
    name = "portal.access"

    def ready(self) -> None:
        from portal.access import groups, sessions  # noqa: F401

        post_migrate.connect(groups.fill_ready_groups, sender=self)
