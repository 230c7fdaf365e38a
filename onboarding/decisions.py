"""What a person may do with a request that stopped short."""

from django.utils.translation import gettext_lazy as _

from onboarding import answers, creation
from onboarding.changes import deciding, erase_secrets, recording, set_state
from onboarding.models import State, Tenant
from portal import horusbi
from portal.audit import trail
from portal.core.phrases import Refused, phrase, require
from portal.jobs.kinds import Kind, Queue
from portal.jobs.queueing import enqueue
from portal.jobs.running import Run
from portal.upstream import platform

RETRIED = trail.action("tenant.retried", _("Retried a request"))
DISCARDED = trail.action("tenant.discarded", _("Discarded a request"))
ADOPTED = trail.action("tenant.adopted", _("Adopted a tenant"))
ACCEPTED = trail.action("tenant.accepted", _("Accepted a tenant as it is"))


def retry(tenant: Tenant, actor: trail.Actor) -> None:
    with deciding(tenant) as tenant:
        require(tenant.state in (State.STALLED, State.REFUSED))
        set_state(tenant, State.QUEUED)
        tenant.told = []
        trail.record(actor, RETRIED, tenant=tenant)
        enqueue(creation.CREATE, tenant, actor)


def adopt(tenant: Tenant, actor: trail.Actor) -> None:
    with deciding(tenant) as tenant:
        require(tenant.state == State.CONFLICT)
        theirs = horusbi.Tenant.read(tenant.found)
        if holder := Tenant.objects.filter(platform_id=theirs.id).first():
            raise Refused(
                _("The portal already has that tenant, as “%(name)s”. Discard this request."), name=holder.name
            )
        tenant.variables.all().delete()
        answers.adopt(tenant, theirs)
        trail.record(actor, ADOPTED, tenant=tenant, target=tenant.external_id)


def accept(tenant: Tenant, actor: trail.Actor) -> None:
    with deciding(tenant) as tenant:
        require(tenant.acceptable)
        trail.record(actor, ACCEPTED, tenant=tenant)
        answers.put_in_use(tenant, actor, unconfirmed=answers.variables_in_doubt(tenant, None))


def discard(tenant: Tenant, actor: trail.Actor) -> None:
    """If a call may have reached the platform, a job looks there first."""
    with deciding(tenant) as tenant:
        require(tenant.discardable)
        if tenant.may_exist:
            enqueue(DISCARD, tenant, actor)
        else:
            _discard(tenant, actor)


def _discard(tenant: Tenant, actor: trail.Actor) -> None:
    set_state(tenant, State.DISCARDED)
    tenant.found = tenant.first_sent_at = tenant.last_sent_at = None
    erase_secrets(tenant)
    trail.record(actor, DISCARDED, tenant=tenant, target=tenant.external_id)


def _discard_if_absent(run: Run) -> None:
    listing = platform.client().all()
    with recording(run) as tenant:
        candidates = (theirs for theirs in listing if theirs.external_id in (tenant.external_id, None))
        ours = next((each for each in candidates if creation.is_ours(tenant, each, False, sent_before=True)), None)
        if ours is None:
            run.note(_("The platform lists no tenant from this request, so it was discarded."))
            _discard(tenant, run.actor)
            return run.end()
        answers.take_tenant(tenant, ours)
        problem = phrase(
            _("The platform has a tenant from this request, so it cannot be discarded. Finish it instead.")
        )
        unfinished = ours.failed or tenant.state == State.REFUSED
        set_state(tenant, State.INCOMPLETE if unfinished else State.STALLED, problem, "exists")
        run.end(problem)


DISCARD = Kind("discard", _("Discard the request"), Queue.TENANTS, _discard_if_absent, max_setbacks=5)
