"""Closes a customer. All that is personal or secret goes in one transaction, which asks nothing of the platform."""

import hashlib
from typing import Any

from django.db import transaction
from django.db.models import Count, Max, Q, Sum
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo.mirror import records, refreshing
from filesrepo.models import SPOOLED, File, Link, Upload
from filesrepo.permissions import DELETE as DELETE_FILES
from onboarding.models import State, Tenant
from onboarding.services import creation, lifecycle
from onboarding.services.locks import lock_tenant
from onboarding.services.permissions import CLOSE_TENANT
from portal.api.models import Receipt
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.errors import ServiceError
from portal.core.text import fold
from portal.customer import links as setup_links
from portal.dashboard.closing import holdings, jobs
from portal.dashboard.models import Closure
from portal.jobs import queueing
from portal.jobs.models import Job
from portal.ui.models import Submission

# The tenant's own columns that go back to their defaults.
ERASED = ["token", "conflicting_tenant", "record_search_text", "due", "mail_language", "empty_variables"]
ERASED += ["missing_required", "failures", "offered_ids", "remote_changes", "answer_warnings"]


class Inventory:
    """What is live, and what closing would lose. A person's consent holds for one `version` of it."""

    def __init__(self, tenant: Tenant) -> None:
        self.tenant = tenant
        self.jobs = Job.objects.active().filter(holdings.jobs_of(tenant.pk)).order_by("pk")
        self.links = Link.objects.filter(tenant=tenant, for_download=False).live().order_by("-expires_at")
        self.public_files = File.objects.filter(tenant=tenant, public=True).order_by("name")
        self.setup_links = setup_links.live(tenant)
        self.uploads = Upload.objects.filter(tenant=tenant, state__in=SPOOLED).order_by("pk")
        self.files = File.objects.filter(tenant=tenant).aggregate(
            count=Count("pk"), size=Sum("size", default=0), last=Max("pk"), newest=Max("modified_at")
        )

    def version(self, *, with_files: bool = False) -> str:
        tenant = self.tenant
        lists: list[Any] = [self.links, self.public_files, self.uploads, tenant.contacts, tenant.notes]
        shown: list[Any] = [sorted(rows.values_list("pk", flat=True)) for rows in lists]
        shown += [
            [link.pk for link in self.setup_links],
            tenant.platform_id,
            tenant.agent_id,
            self.files if with_files else None,
        ]
        return hashlib.sha256(ascii(shown).encode()).hexdigest()[:16]


@transaction.atomic
def close(tenant: Tenant, actor: trail.Actor, *, typed_name: str, shown: str, delete_files: bool = False) -> None:
    """Close a customer. `shown` is the version of its inventory that the person saw, with the files if they go too."""
    actor.require(CLOSE_TENANT, *([DELETE_FILES] if delete_files else []))
    # In the order in which workers lock them.
    open_jobs = list(Inventory(tenant).jobs.select_for_update())
    records.lock(tenant)
    tenant = Tenant.objects.select_for_update().get(pk=tenant.pk)
    inventory = Inventory(tenant)
    _require_consent(inventory, typed_name, shown, delete_files=delete_files)
    token, deleting = tenant.token, delete_files and inventory.files["count"]
    if deleting:
        # Refuses if there is no token.
        tenant.api()
    # A job that ends may queue another, such as a mail to the owner.
    while job := inventory.jobs.first():
        queueing.cancel(job)

    with lock_tenant(tenant.pk) as tenant:
        creation.assume_sent_if_restored(tenant)
        lifecycle.set_state(tenant, State.CLOSED)
        tenant.closed_at = timezone.now()
        for name in ERASED:
            setattr(tenant, name, getattr(Tenant(), name))
    closure = Closure.objects.create(
        tenant=tenant,
        closed_by=actor.name,
        interrupted=any(job.attempts and job.kind != refreshing.REFRESH.name for job in open_jobs),
        links_until=inventory.links.values_list("expires_at", flat=True).first(),
    )
    holdings.erase(tenant)
    # Nobody can tell which stored answers show this customer. The rows stay, so that no form is accepted twice.
    Submission.objects.filter(~Q(answer=b"")).update(answer=b"")
    trail.record(
        actor, AuditAction.TENANT_CLOSED, tenant=tenant, target=tenant.reference, delete_files=deleting or None
    )
    if not tenant.may_exist:
        # There is no tenant to keep from being adopted again.
        Tenant.objects.filter(pk=tenant.pk).update(external_id=None)
        Receipt.objects.filter(tenant=tenant).delete()
    if deleting:
        arguments = {"deleter": actor.remember(), "newest": inventory.files["newest"].isoformat()}
        closure.deletion = queueing.enqueue(jobs.DELETE_FILES, tenant, actor, secret=token, **arguments)
        closure.save()
    else:
        jobs.forget_files(tenant, actor)


def _require_consent(inventory: Inventory, typed_name: str, shown: str, *, delete_files: bool) -> None:
    if inventory.tenant.state == State.CLOSED:
        raise ServiceError("customer_already_closed", _("This customer is already closed."))
    if fold(typed_name) != fold(inventory.tenant.name):
        raise ServiceError(
            "customer_name_differs",
            _("Nothing was closed: that is not this customer's name. Type “%(name)s”."),
            name=inventory.tenant.name,
        )
    if shown != inventory.version(with_files=delete_files):
        raise ServiceError(
            "customer_changed",
            _("Nothing was closed: this customer has changed since the page was shown. Read it again, then confirm."),
        )


def stop_deleting(tenant: Tenant, actor: trail.Actor) -> None:
    """Give up deleting a closed customer's files, which erases the last copy of its token."""
    actor.require(CLOSE_TENANT)
    for job in Job.objects.about(tenant).active().filter(kind=jobs.DELETE_FILES.name):
        with transaction.atomic():
            if queueing.cancel(job):
                trail.record(actor, AuditAction.TENANT_DELETION_STOPPED, tenant=tenant)
