from django.apps import AppConfig
from django.db.models.signals import post_migrate


class AccessConfig(AppConfig):
    name = "portal.access"

    def ready(self) -> None:
        from portal.access import people

        post_migrate.connect(people.update_groups, sender=self)
