from django.apps import AppConfig
from django.db.models.signals import post_migrate


class AccountsConfig(AppConfig):
    name = "portal.accounts"
    # Tables and migrations go by the label.
    label = "access"

    def ready(self) -> None:
        from portal.accounts import people

        post_migrate.connect(people.update_groups, sender=self)
