from django.apps import AppConfig
from django.db.models.signals import post_migrate
from django.utils.translation import gettext_lazy as _

from filesrepo import triggers


class FilesConfig(AppConfig):
    name = "filesrepo"
    verbose_name = _("Files")

    def ready(self) -> None:
        post_migrate.connect(triggers.install, sender=self)
