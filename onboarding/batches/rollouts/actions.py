"""What a rollout can do to tenants. Each app registers its actions in its tasks.py, so that workers know them too."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from django import forms
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from onboarding.batches.models import RUN_BATCH, Batch, Row
from onboarding.models import Tenant
from portal.audit.trail import Actor
from portal.core.messages import Message
from portal.jobs import restore_guard
from portal.jobs.models import Job
from portal.jobs.runner import JobRun

Options = dict[str, Any]


class Planned(NamedTuple):
    """What would happen to one tenant. Make it with `will`, `skip` or `already`."""

    stage: Row.Stage
    remarks: Sequence[Message]
    warnings: Sequence[Message] = ()
    version: object = None


def will(*what: Message, version: object = None, warnings: Sequence[Message] = ()) -> Planned:
    """Word `what` as an instruction, which is true before and after. The row goes ahead unless, by its turn,
    the `repr` of `version` differs or there is a new warning.
    """
    return Planned(Row.Stage.PENDING, what, warnings, version)


def skip(*why: Message) -> Planned:
    return Planned(Row.Stage.SKIPPED, why)


def already(why: Message) -> Planned:
    """The tenant is as asked, so there is nothing to do and nothing is missed."""
    return Planned(Row.Stage.UNCHANGED, [why])


class Outcome(NamedTuple):
    # DONE, FAILED, UNSETTLED, SKIPPED or CANCELLED.
    stage: Row.Stage
    why: Message | None = None


def partly_done(why: Message) -> Outcome:
    """The tenant was changed, which ends a trial, but it is not all as asked. See `RowQuerySet.missed`."""
    return Outcome(Row.Stage.DONE, Message("rollout_partly_done", _("Only part of it was done. %(why)s"), why=why))


class Action:
    # It is stored, so it never changes.
    name: str
    label: StrOrPromise
    help: StrOrPromise
    # Its place among the actions on offer.
    rank = 50
    # Those of the form that does this for one tenant.
    permissions: tuple[str, ...]
    form_class: type[forms.Form] = forms.Form
    template = "batches/rollout_form.html"
    # The preview waits for `refresh`.
    reads_platform = False
    # It needs secrets or files, so its rows cannot be retried once those are erased.
    holds_input = False

    @property
    def asks_nothing(self) -> bool:
        return self.form_class is forms.Form

    def required(self, options: Options) -> tuple[str, ...]:
        """All the permissions that a rollout with these options takes. Before any are chosen, `options` is empty."""
        return RUN_BATCH, *self.permissions

    def form(self, request: HttpRequest) -> forms.Form:
        return self.form_class(request.POST, request.FILES) if request.method == "POST" else self.form_class()

    def options(self, form: Any, tenant_ids: list[int]) -> Options:
        """What a valid form asks for, as JSON that holds no secret and no personal data."""
        return dict(form.cleaned_data)

    def secrets(self, form: Any, tenant_ids: list[int]) -> dict[int, Any]:
        """What each tenant's row keeps encrypted in `Row.secret`, by tenant id."""
        return {}

    def title(self, options: Options) -> Message:
        raise NotImplementedError

    def notices(self, options: Options) -> list[StrOrPromise]:
        """What a person should know before confirming."""
        return []

    def width(self, batch: Batch) -> int:
        """How many tenants may be in flight. It grows slowly, so that a change which does harm reaches few."""
        return 1 + batch.succeeded

    def details(self, rows: list[Row]) -> Iterable[list[str]]:
        """For each row on a page of the preview, lines that must not be stored in clear, as its remarks are."""
        return [[] for _row in rows]

    def refresh(self, batch: Batch, rows: list[Row], run: JobRun) -> dict[int, Message]:
        """With `reads_platform`: bring the portal's copy up to date, and say by id which tenants to skip, and why.

        The rows are saved afterwards, with whatever it has put in their `secret`.
        """
        return {}

    def plan(self, options: Options, rows: list[Row], tenants: list[Tenant]) -> Iterable[Planned]:
        """One answer for each row and its tenant, in order, from a number of queries that does not grow with them.

        It is asked for the preview, and again for one row just before `start`. It never calls the platform.
        """
        raise NotImplementedError

    def start(self, options: Options, row: Row, tenant: Tenant, actor: Actor) -> None:
        """Call the service, in a transaction that has locked the idle tenant. A `ServiceError` fails the row.

        The row lasts until all of the tenant's jobs that were queued with this actor, or by those jobs, have ended.
        """
        raise NotImplementedError

    def judge(self, row: Row, tenant: Tenant, jobs: list[Job]) -> Outcome:
        """How the row went, given the ended jobs that followed from `start`."""
        for job in jobs:
            if job.state == Job.State.CANCELLED:
                return Outcome(Row.Stage.CANCELLED)
            if job.error:
                unsettled = stopped_by_restore(job) or self.in_doubt(tenant, job)
                return Outcome(Row.Stage.UNSETTLED if unsettled else Row.Stage.FAILED, job.error)
        return Outcome(Row.Stage.DONE)

    def in_doubt(self, tenant: Tenant, job: Job) -> bool:
        """Whether a job that failed may have had its effect all the same."""
        return False

    def forget(self, batch: Batch) -> None:
        """Let go of whatever was kept for the rollout, now that no row runs and none will."""


ACTIONS: dict[str, Action] = {}


def register(*actions: Action) -> None:
    ACTIONS.update({action.name: action for action in actions})


def allowed(actor: Actor) -> list[Action]:
    in_order = sorted(ACTIONS.values(), key=lambda action: action.rank)
    return [action for action in in_order if actor.may(*action.required({}))]


def stopped_by_restore(job: Job) -> bool:
    return job.error in (restore_guard.RESTORED, restore_guard.UNATTENDED)


def unreachable(tenant: Tenant) -> Message | None:
    """Why no call can be made with this tenant's token, if none can."""
    if not tenant.on_platform:
        return Message("rollout_not_on_platform", _("It is not on the platform yet."))
    if not tenant.token_fingerprint:
        return Message("rollout_no_token", _("The portal has no Tenant Token for it. Enter it on the tenant's page."))
    return None
