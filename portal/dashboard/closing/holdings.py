"""Everything that the portal holds about a tenant, and what closing does to it. The export reads the same list.

A test fails if a model that points at a tenant is in neither `HOLDINGS` nor `NOT_EXPORTED`. Keep docs/privacy.md true.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import Model, Q, QuerySet

from filesrepo.models import SPOOLED, File, Link, SelectedFile, TenantFileStats, Tombstone, Upload
from filesrepo.uploads import spool
from onboarding.batches.models import Row
from onboarding.batches.sheets.reading import Sheet
from onboarding.models import Agent, Contact, Note, State, Tag, Tenant, Variable
from onboarding.models.tenant import BY_PLATFORM_ID
from portal.api.models import Receipt
from portal.api.webhooks.models import Delivery
from portal.audit.models import Event
from portal.core.text import tidy
from portal.crypto.fields import EncryptedField
from portal.crypto.models import Draft
from portal.customer.models import SetupLink
from portal.dashboard.models import Closure
from portal.jobs.models import Job

Rows = QuerySet[Any]


def delete(rows: Rows) -> None:
    rows.delete()


def erase_secrets(rows: Rows) -> None:
    """Keep the rows as history, without anything that is encrypted."""
    if secret := [field.name for field in rows.model._meta.fields if isinstance(field, EncryptedField)]:
        rows.update(**dict.fromkeys(secret))


def _erase_agent_token(agents: Rows) -> None:
    in_use = Tenant.objects.filter(agent__in=agents).exclude(state=State.CLOSED).values("agent")
    # An agent that the platform has replaced belongs to no tenant any more, so it may have been this one's.
    unused = Agent.objects.filter(Q(pk__in=agents) | Q(tenants=None), dedicated=True).exclude(pk__in=in_use)
    unused.update(token=None, token_fingerprint=None)


def _remove_tags(links: Rows) -> None:
    tags = list(links.values_list("tag", flat=True))
    links.delete()
    Tag.objects.filter(pk__in=tags, tenants=None).delete()


def _erase_rows(rows: Rows) -> None:
    erase_secrets(rows)
    # A digest of what a preview showed, which may have been a contact's address.
    rows.update(version="")


def _erase_receipts(receipts: Rows) -> None:
    """Their ids stay, or repeating a request whose id a person had changed would make a second tenant."""
    receipts.update(digest=None, warnings=[])


def _discard_uploads(uploads: Rows) -> None:
    for upload in uploads.filter(state__in=SPOOLED):
        transaction.on_commit(partial(spool.discard, upload))
    uploads.delete()


def jobs_of(tenant_id: int) -> Q:
    """A tenant's jobs. Those of the first release have no group, and are known by their subject."""
    subjects: dict[type[Model], Any] = {Tenant: [tenant_id], TenantFileStats: [tenant_id]}
    subjects |= {model: model._default_manager.filter(tenant=tenant_id).values("pk") for model in (File, Upload)}
    about = (Q(subject_type=model._meta.label_lower, subject_id__in=ids) for model, ids in subjects.items())
    return Q(group=tenant_id) | Q(Q(*about, _connector=Q.OR), group=None)


class Holding(NamedTuple):
    # Its key in the export.
    name: str
    model: type[Model]
    # None: closing keeps it, or `jobs.forget_files` erases it once the files are dealt with.
    erase: Callable[[Rows], None] | None
    # Columns that the export leaves out, besides those that are encrypted or derived.
    omit: tuple[str, ...] = ()
    where: Callable[[int], Q] = lambda tenant_id: Q(tenant_id=tenant_id)

    def rows(self, tenant_id: int) -> Rows:
        return self.model._default_manager.filter(self.where(tenant_id))


# In the order in which they are erased.
HOLDINGS = [
    Holding("jobs", Job, erase_secrets, ("arguments", "progress", "lease"), jobs_of),
    Holding("setup_links", SetupLink, delete, ("key",)),
    Holding("api_requests", Receipt, _erase_receipts),
    Holding("contacts", Contact, delete),
    Holding("notes", Note, delete),
    Holding("tags", Tenant.tags.through, _remove_tags),
    Holding("variables", Variable, delete),
    Holding("agents", Agent, _erase_agent_token, where=lambda tenant_id: Q(tenants=tenant_id)),
    Holding("signed_links", Link, delete),
    Holding("uploads", Upload, _discard_uploads, ("key", "sender_key", "metadata", "requested_in_database")),
    Holding("files", File, None),
    Holding("file_totals", TenantFileStats, None, ("tried_with",)),
    Holding("deleted_files", Tombstone, delete),
    Holding("selected_files", SelectedFile, delete),
    Holding("batch_rows", Row, _erase_rows),
    # They hold no more than the audit trail does, the closing itself is among them, and they go after 30 days.
    Holding("webhook_deliveries", Delivery, None),
    Holding("closure", Closure, None),
    # Nothing can change the trail, which is why contacts and notes never enter it.
    Holding("audit_events", Event, None),
]
NOT_EXPORTED = {SetupLink.attachments.through: "It only joins two of the holdings, and is deleted with them."}


def erase(tenant: Tenant) -> None:
    """In a transaction: erase what other tables hold about a tenant that has been saved as closed."""
    for holding in HOLDINGS:
        if holding.erase:
            holding.erase(holding.rows(tenant.pk))
    # The purpose of a draft about one tenant ends in its id, as in "variables:42".
    Draft.objects.filter(Q(subject=tenant.draft_subject) | Q(purpose__endswith=f":{tenant.pk}")).delete()
    references = {tenant.external_id, tenant.platform_id and f"{BY_PLATFORM_ID}{tenant.platform_id}"} - {None}
    unattached = Draft.objects.filter(subject="").iterator(10)
    Draft.objects.filter(pk__in=[draft.pk for draft in unattached if references & _ids_in(draft.content)]).delete()


def _ids_in(draft: dict[str, Any]) -> set[str]:
    """The tenants that are named by a request that was never sent, or by a sheet that was never imported."""
    ids = [draft.get("typed", {}).get("external_id", ""), *draft.get("autosaved", {}).get("external_id", [])]
    if "sheet" in draft:
        rows = Sheet(*draft["sheet"]).rows
        ids += [cells["external_id"][0] for _number, cells in rows if cells and "external_id" in cells]
    return set(map(tidy, ids))
