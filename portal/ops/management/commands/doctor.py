from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import CommandError
from django.db import Error
from django.utils import timezone

from onboarding.models import Tenant
from portal import horusbi
from portal.core.messages import render_message
from portal.crypto import installation
from portal.dashboard import health
from portal.horusbi.files import Files
from portal.ops.commands import PortalCommand, needs_migrating
from portal.upstream import outages, platform

REMEDIES = {
    "migrations": "Run `up` or `migrate`, or `restore` a backup.",
    "database": "Check DATABASE_URL, that the server is running, and that its disk has room.",
    "spool": "Make room in PORTAL_SPOOL_DIR, and check that the portal's user may write there.",
    "broker": "Check REDIS_URL, that the server is running and, with rediss://, that its certificate is trusted.",
    "workers": "Start `up` or `worker`, or restart them.",
}
# (verdict, subject, what was found)
Finding = tuple[str, str, str]


class Command(PortalCommand):
    help = "Check the settings, database, broker, workers and, with read-only calls, the platform's answers."

    def prepare(self) -> None:
        """Check nothing yet: whatever would stop another command is a finding here."""

    def handle(self, *args: Any, **options: Any) -> None:
        failures = 0
        for verdict, subject, text in self._findings():
            failures += verdict == "FAIL"
            self.stdout.write(f"{verdict:<5}{subject}: {text}")
        if failures:
            raise CommandError(f"Checks that failed: {failures}.")

    def _findings(self) -> Iterator[Finding]:
        yield "ok", "settings", f"{installation.describe()}; data in {settings.DATA_DIR}"
        parts = health.parts()
        with suppress(Error):
            if needs_migrating():
                parts = {"migrations": "some are not applied", "broker": parts["broker"]}
        for part, how in parts.items():
            yield ("ok", part, "working") if how == "ok" else ("FAIL", part, f"{how}. {REMEDIES[part]}")
        usable = parts.get("database") == "ok"
        try:
            if usable:
                installation.verify()
                yield "ok", "keys", "they open this database"
                if outage := outages.current():
                    began = f"{timezone.localtime(outage.began_at):%Y-%m-%d %H:%M}"
                    yield "FAIL", "outage", f"since {began} ({outage.detail}). {render_message(outage.reason)}"
            yield from self._platform(usable)
        except ImproperlyConfigured as problem:
            yield "FAIL", "keys", str(problem)
        except horusbi.PlatformError as error:
            cause = render_message(platform.explain(error))
            yield "FAIL", "platform", f"{cause} docs/platform.md lists what the portal assumes."

    def _platform(self, with_database: bool) -> Iterator[Finding]:
        tenants = horusbi.Tenants(platform.unwatched_api(settings.HORUSBI_CLIENT_TOKEN)).all()
        yield "ok", "GET /tenants", f"{len(tenants)} tenants, in a shape that the portal reads"
        for attribute, consequence in [
            ("external_id", "sync can match only by platform id"),
            ("token", "adopted tenants need their Tenant Token entered by hand"),
            ("variables", "variables can be changed only in HEC"),
            ("created_at", "an older tenant of the same name and id cannot be told from ours after a lost answer"),
            ("status", "a lost answer is settled only once the create time-out has passed"),
        ]:
            if tenants and all(getattr(tenant, attribute) is None for tenant in tenants):
                yield "note", "GET /tenants", f"no {attribute}: {consequence}"
        if words := {tenant.status for tenant in tenants if tenant.status and not (tenant.done or tenant.failed)}:
            yield "note", "GET /tenants", f"status words taken to mean “not done yet”: {', '.join(sorted(words))}"

        known = Tenant.objects.filter(token__isnull=False).first() if with_database else None
        if token := next((tenant.token for tenant in tenants if tenant.token), known and known.token):
            Files(platform.unwatched_api(str(token))).page(limit=1)
            yield "ok", "GET /tenant/files", "in a shape that the portal reads"
        else:
            yield "note", "GET /tenant/files", "not tried: no Tenant Token is known yet"
