import os
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.recorder import MigrationRecorder
from django.utils import translation
from django.utils.translation import gettext, gettext_lazy

from filesrepo.uploads.local_files import unreadable
from onboarding.batches.sheets.reading import MAX_BYTES
from onboarding.models import Tenant
from portal import horusbi
from portal.core.errors import ServiceError
from portal.core.messages import render_message
from portal.crypto import installation
from portal.upstream import platform

TENANT_HELP = "a tenant's external_id, or platform:42 for the tenant whose HorusBI id is 42"


def needs_migrating() -> bool:
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def require_installation() -> None:
    """Stop unless the database is up to date, and belongs with this key and this platform."""
    if needs_migrating():
        if MigrationRecorder(connection).applied_migrations():
            raise CommandError("The database is from an earlier version. Back it up, then run `migrate`.")
        raise CommandError(
            f"The database is not set up (data folder: {settings.DATA_DIR}). "
            "Run `up` or `migrate` first, from the same folder and with the same settings."
        )
    installation.verify()


def find_tenant(reference: str) -> Tenant:
    """The tenant or request, in any state, that a command's argument names."""
    # An argument need not be text in this locale.
    reference = os.fsencode(reference).decode(errors="replace")
    found = list(Tenant.objects.referenced(reference))
    if not found:
        raise ServiceError(
            "tenant_unknown", gettext_lazy("No tenant has the id “%(id)s”. Check it, or run sync."), id=reference
        )
    # A tenant that was adopted with an external_id like platform:42 keeps it.
    return max(found, key=lambda tenant: tenant.external_id == reference)


def bytes_of_sheet(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise unreadable(path, error) from None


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
