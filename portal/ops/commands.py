import os
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.utils import translation
from django.utils.translation import gettext, gettext_lazy

from portal import horusbi
from portal.core.errors import ServiceError
from portal.core.messages import render_message
from portal.crypto import installation
from portal.upstream import platform


def needs_migrating() -> bool:
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def require_installation() -> None:
    """Stop unless the database is up to date, and belongs with this key and this platform."""
    if needs_migrating():
        raise CommandError(
            f"The database is not set up (data folder: {settings.DATA_DIR}). "
            "Run `up` or `migrate` first, from the same folder and with the same settings."
        )
    installation.verify()


def unreadable(path: Path, error: OSError) -> ServiceError:
    return ServiceError(
        "path_unreadable",
        gettext_lazy("%(path)s cannot be read (%(why)s). Check the path."),
        path=str(path),
        why=error.strerror,
    )


class PortalCommand(BaseCommand):
    """Checks the installation first, and reports expected failures in one line with no traceback."""

    requires_system_checks: list[str] = []

    def prepare(self) -> None:
        require_installation()
        if settings.SANDBOX:
            self.stderr.write(gettext("Using the sandbox: HORUSBI_CLIENT_TOKEN is not set."), style_func=str)

    def execute(self, *args: Any, **options: Any) -> Any:
        language = "pt-br" if (os.environ.get("LC_ALL") or os.environ.get("LANG", "")).startswith("pt") else "en"
        with translation.override(language):
            try:
                self.prepare()
                return super().execute(*args, **options)
            except ServiceError as reason:
                raise CommandError(str(reason)) from None
            except horusbi.PlatformError as error:
                raise CommandError(render_message(platform.explain(error))) from None
