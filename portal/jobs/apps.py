from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules


class JobsConfig(AppConfig):
    name = "portal.jobs"

    def ready(self) -> None:
        # Each app's tasks.py declares its types of job and its periodic tasks.
        autodiscover_modules("tasks")
