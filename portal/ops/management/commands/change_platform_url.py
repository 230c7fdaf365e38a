from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError
from django.db import transaction

from onboarding.models import Tenant
from portal import horusbi
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.crypto import installation
from portal.crypto.models import Installation
from portal.ops.commands import PortalCommand, needs_migrating
from portal.upstream import findings, platform


class Command(PortalCommand):
    help = "Accept HORUSBI_API_URL as the platform's new address, if it lists the tenants that this database knows."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--force", action="store_true", help="even if most of those tenants are missing there")

    def prepare(self) -> None:
        """Check only the migrations: the usual check would refuse the new address."""
        if needs_migrating():
            raise CommandError("The database is not up to date. Run `migrate` first, with the former HORUSBI_API_URL.")

    def handle(self, *args: Any, force: bool, **options: Any) -> None:
        new = installation.configured_platform()
        former = Installation.objects.values_list("platform", flat=True).first()
        if former in (None, new):
            self.stdout.write(f"Nothing to change: this database already accepts {new}.")
            return
        if installation.SANDBOX in (former, new):
            raise CommandError(
                f"This database mirrors {former}, and cannot change to {new}. "
                "Check HORUSBI_CLIENT_TOKEN, or use another DATABASE_URL or PORTAL_DATA_DIR."
            )
        if not force:
            self._require_known_tenants()
        with transaction.atomic():
            Installation.objects.update(platform=new)
            # Another address may be another version of the API.
            findings.forget(findings.PUT_MERGES)
            trail.record(trail.Actor.command(), AuditAction.PORTAL_PLATFORM_MOVED, target=new, former=former)
        self.stdout.write(f"This database now mirrors {new}. Restart the portal on every host.")

    def _require_known_tenants(self) -> None:
        """Refuse an address that lacks most known tenants. Some may have been deleted, and ids alone may repeat."""
        listed = horusbi.Tenants(platform.unwatched_api(settings.HORUSBI_CLIENT_TOKEN)).all()
        by_id = {tenant.id: tenant for tenant in listed}
        known = Tenant.objects.filter(platform_id__isnull=False).values_list("platform_id", "external_id", "name")
        found = sum(
            remote.external_id == external_id if remote.external_id else remote.name == name
            for platform_id, external_id, name in known
            if (remote := by_id.get(str(platform_id)))
        )
        if known and found * 2 <= len(known):
            raise CommandError(
                f"{settings.HORUSBI_API_URL} lists only {found} of the {len(known)} tenants that this database knows, "
                "so it seems to be another platform. Nothing was changed. "
                "Check HORUSBI_API_URL and HORUSBI_CLIENT_TOKEN. If you deleted the others, add --force."
            )
