"""Where a customer stands, derived from the tenant. Their page and the staff's panel both read it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from enum import StrEnum

from django.db import transaction
from django.utils import timezone
from django.utils.functional import cached_property
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy
from django_stubs_ext import StrOrPromise

from filesrepo.models import Link, UploadState
from filesrepo.uploads.outsiders import OutsiderInbox
from onboarding.models import Load, Need, State
from onboarding.services import asking, tokens
from onboarding.services.validation import REQUIRED, Problem
from portal.audit import trail
from portal.audit.actions import AuditAction
from portal.core.errors import require
from portal.customer import entry
from portal.customer.links import has_own_agent
from portal.customer.models import SetupLink
from portal.upstream import outages

USUAL_WAIT = timedelta(minutes=10)
# What a customer reads for a usual key, if the template gives it no label.
USUAL_LABELS = {
    "DB_HOST": _("Database server"),
    "DB_PORT": _("Database port"),
    "DB_NAME": _("Database name"),
    "DB_USER": _("Database user"),
    "DB_PASSWORD": _("Database password"),
}


class Stage(StrEnum):
    LATER = "later"
    TO_DO = "to-do"
    RUNNING = "running"
    OFFLINE = "offline"
    # It is the team's to mend.
    STUCK = "stuck"
    DONE = "done"


STAGES = {
    Stage.LATER: (_("Later"), "plain"),
    Stage.TO_DO: (_("To do"), "info"),
    Stage.RUNNING: (_("Under way"), "busy"),
    Stage.OFFLINE: (_("Agent offline"), "warn"),
    Stage.STUCK: (_("With our team"), "warn"),
    Stage.DONE: (pgettext_lazy("step", "Done"), "good"),
}


# A step's name -> its title for the customer, and for staff.
TITLES = {
    "values": (_("Enter your details"), _("Values")),
    "setup": (_("We set everything up"), _("Work on the platform")),
    "token": (_("Copy the agent's token"), _("Agent's token taken")),
    "installed": (_("Install the agent"), _("Agent installed")),
    "files": (_("Send your files"), _("Files")),
}


@dataclass(frozen=True)
class Step:
    name: str
    stage: Stage

    @property
    def title(self) -> StrOrPromise:
        return TITLES[self.name][0]

    @property
    def summary(self) -> StrOrPromise:
        return TITLES[self.name][1]

    @property
    def label(self) -> StrOrPromise:
        return STAGES[self.stage][0]

    @property
    def tone(self) -> str:
        return STAGES[self.stage][1]

    @property
    def template(self) -> str:
        return f"customer/steps/_{self.name}.html"


def labelled(asked: asking.Asked) -> asking.Asked:
    return replace(asked, label=str(USUAL_LABELS.get(asked.label.upper(), asked.label)))


def _trimmed(text: str, secret: bool) -> str:
    line = text.strip("\n" if secret else None)
    return text if "\n" in line else line


class Checklist:
    def __init__(self, link: SetupLink, address: str = "") -> None:
        self.link, self.tenant, self.actor = link, link.tenant, link.actor(address)

    @cached_property
    def steps(self) -> list[Step]:
        link, tenant = self.link, self.tenant
        watches = link.asks_values or not tenant.in_use or (tenant.provisioned_at or link.made_at) > link.made_at
        steps = [
            (link.asks_values, "values", self._values),
            (watches, "setup", self._setup),
            (self.has_agent, "token", self._token),
            (self.has_agent, "installed", self._installed),
            (link.max_files, "files", self._files),
        ]
        return [Step(name, stage()) for shown, name, stage in steps if shown]

    @property
    def running(self) -> bool:
        return any(step.stage == Stage.RUNNING for step in self.steps)

    @cached_property
    def delayed(self) -> bool:
        """Whether our work can no longer be promised within minutes."""
        overdue = self.tenant.jobs().active().filter(created_at__lt=timezone.now() - USUAL_WAIT)
        return self.running and (self.tenant.state == State.WAITING or bool(outages.current()) or overdue.exists())

    @property
    def finished(self) -> bool:
        return bool(self.steps) and all(step.stage == Stage.DONE for step in self.steps)

    # Values

    @cached_property
    def may_give_values(self) -> bool:
        return self.link.asks_values and self.actor.may(asking.permission_for(self.tenant))

    @cached_property
    def asked(self) -> list[asking.Asked]:
        return [labelled(each) for each in asking.awaited(self.tenant)] if self.may_give_values else []

    @property
    def still_needed(self) -> list[str]:
        """The labels of the values that are missing, once some have been given."""
        begun = any(each.given for each in self.asked)
        return [each.label for each in self.asked if begun and each.required and not each.given]

    def _values(self) -> Stage:
        return Stage.TO_DO if self.asked else Stage.DONE

    def give_values(self, typed: Mapping[str, str], accepted: list[str]) -> list[Problem]:
        """Store what was typed, unless it has errors or warnings about keys that are not `accepted`, and return those.

        A blank keeps what was given before. Optional blanks become empty values once nothing required is missing.
        A value of one line loses what pasting brings along, though a secret keeps its spaces.
        """
        typed = {each.key: _trimmed(typed[each.key], each.secret) for each in self.asked if each.key in typed}
        values = {each.key: text for each in self.asked if (text := typed.get(each.key)) and text != each.value}
        blank = [each for each in self.asked if not each.given and each.key not in values]
        missing = [Problem(REQUIRED, "variables", each.key) for each in blank if each.required]
        if not missing:
            # Only those that the page showed: more may have been asked since.
            values |= {each.key: "" for each in blank if each.key in typed}
        problems = asking.check_values(self.asked, values)
        if any(problem.blocking or problem.key not in accepted for problem in problems):
            return problems
        if not values:
            return missing
        asking.give_values(self.tenant, values, self.actor)
        return []

    def _setup(self) -> Stage:
        tenant = self.tenant
        if tenant.state == State.ASKING or self.asked:
            return Stage.LATER
        if not tenant.in_use:
            return Stage.RUNNING if tenant.under_way or tenant.state == State.WAITING else Stage.STUCK
        if self.may_give_values and tenant.asked_values:
            return Stage.STUCK if Need.SEND_FAILED in tenant.needs else Stage.RUNNING
        return Stage.DONE

    # The agent

    @property
    def has_agent(self) -> bool:
        return self.link.hands_over_agent and (has_own_agent(self.tenant) or self.tenant.lacks_agent)

    def _token(self) -> Stage:
        agent = self.tenant.agent
        if not self.tenant.in_use:
            return Stage.LATER
        if not (agent and agent.token_fingerprint):
            return Stage.STUCK
        # Whoever has installed the agent since the link was made got the token somehow.
        installed = agent.installed_at and agent.installed_at >= self.link.made_at and self._installed() == Stage.DONE
        return Stage.DONE if self.link.revealed_at or installed else Stage.TO_DO

    def _installed(self) -> Stage:
        tenant = self.tenant
        if not (tenant.in_use and tenant.agent and tenant.agent.token_fingerprint):
            return Stage.LATER
        if tenant.agent.awaits_installation:
            return Stage.TO_DO
        if not tenant.first_load or tenant.first_load_at:
            return Stage.DONE
        stages = {Load.QUEUED: Stage.RUNNING, Load.OFFLINE: Stage.OFFLINE, Load.FAILED: Stage.STUCK}
        return stages.get(Load(tenant.load), Stage.DONE)

    @property
    def load_requested(self) -> bool:
        """Whether a load was requested for the agent as it was last installed."""
        tenant = self.tenant
        installed_at = tenant.agent.installed_at if tenant.agent else None
        recent = tenant.load_at and installed_at and tenant.load_at >= installed_at
        return bool(recent) and tenant.load in (Load.REQUESTED, Load.UNKNOWN)

    @transaction.atomic
    def reveal_token(self) -> str:
        require(self.has_agent and self.tenant.in_use)
        SetupLink.objects.filter(pk=self.link.pk, revealed_at=None).update(revealed_at=timezone.now())
        return tokens.reveal_agent_token(self.tenant, self.actor)

    def mark_installed(self) -> None:
        require(self.has_agent and self._installed() in (Stage.TO_DO, Stage.OFFLINE))
        tokens.mark_installed(self.tenant, self.actor)

    # Files

    @cached_property
    def inbox(self) -> OutsiderInbox | None:
        link = self.link
        if not (link.max_files and self.tenant.in_use):
            return None
        return OutsiderInbox(
            actor=self.actor,
            url=f"{entry.home(link)}files/",
            key=link.sender_key,
            tenant=self.tenant,
            max_size=link.max_file_size,
            max_files=link.max_files,
        )

    def _files(self) -> Stage:
        if not self.inbox:
            return Stage.LATER
        states = set(self.inbox.uploads().values_list("state", flat=True)) - {UploadState.CANCELLED}
        return Stage.RUNNING if UploadState.RECEIVING in states else Stage.DONE if states else Stage.TO_DO

    @cached_property
    def attachments(self) -> list[Link]:
        return list(self.link.attachments.live().select_related("file").order_by("pk"))

    def reveal_attachment(self, pk: int) -> str:
        attachment = next((each for each in self.attachments if each.pk == pk), None)
        require(attachment)
        assert attachment
        trail.record(self.actor, AuditAction.FILE_LINK_REVEALED, **attachment.file.audit_fields)
        return str(attachment.url)
