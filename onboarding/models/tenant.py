from typing import Self

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding.models.agent import Agent
from onboarding.models.catalogue import Template
from onboarding.models.needs import BEFORE_A_LOAD, ON_CUSTOMER, ON_US, SECTIONS, Attention, Need, TenantJob, unpack
from onboarding.models.record import Tag
from portal import horusbi
from portal.core.errors import ServiceError
from portal.core.web import page_url
from portal.crypto.fields import EncryptedField
from portal.jobs.models import Job, JobQuerySet
from portal.upstream import platform


class State(models.TextChoices):
    PROPOSED = "proposed", _("Proposed")
    ASKING = "waiting_for_customer", _("Waiting for the customer")
    WAITING = "waiting", _("Waiting in a batch")
    QUEUED = "queued", _("Queued")
    CREATING = "creating", _("Creating")
    PROVISIONED = "provisioned", _("Provisioned")
    ADOPTED = "adopted", _("Adopted")
    INCOMPLETE = "incomplete", _("Incomplete")
    REJECTED = "refused", _("Refused")
    CONFLICT = "conflict", _("Already existed")
    STALLED = "stalled", _("Stalled")
    DISCARDED = "discarded", _("Discarded")
    CLOSED = "closed", _("Closed")


BY_PLATFORM_ID = "platform:"
UNDER_WAY = (State.QUEUED, State.CREATING)
IN_USE = (State.PROVISIONED, State.ADOPTED)
ON_PLATFORM = (*IN_USE, State.INCOMPLETE)
UNDECIDED = (State.REJECTED, State.CONFLICT, State.STALLED)
UNFINISHED = ~models.Q(attention="") | models.Q(state=State.WAITING.value)
TONES = {
    **dict.fromkeys(UNDER_WAY, "busy"),
    **dict.fromkeys(UNDECIDED, "bad"),
    State.PROVISIONED: "good",
    State.PROPOSED: "warn",
    State.ASKING: "info",
    State.ADOPTED: "info",
    State.INCOMPLETE: "warn",
}


class Load(models.TextChoices):
    NONE = "none", _("Not requested")
    QUEUED = "queued", _("Being requested")
    REQUESTED = "requested", _("Load requested")
    OFFLINE = "offline", _("Agent offline")
    UNKNOWN = "unknown", _("Outcome unknown")
    FAILED = "failed", _("Not started")
    SCHEDULED = "scheduled", _("Left to the schedule")


class TenantQuerySet(models.QuerySet["Tenant"]):
    def on_platform(self) -> Self:
        return self.filter(state__in=ON_PLATFORM)

    def referenced(self, *references: str) -> Self:
        """The tenants with these external ids or, written as `platform:42`, these platform ids."""
        ids = [each.removeprefix(BY_PLATFORM_ID) for each in references if each.startswith(BY_PLATFORM_ID)]
        return self.filter(models.Q(external_id__in=references) | models.Q(platform_id__in=ids))

    def in_section(self, section: Attention) -> Self:
        """The tenants with any need in a section of the worklist, whatever else they need."""
        if section == Attention.RUNNING:
            return self.filter(attention=section)
        return self._needing(*SECTIONS[section])

    def waiting_on_us(self) -> Self:
        """The tenants with a need that staff can meet. One may be waiting on the customer as well."""
        return self._needing(*ON_US)

    def waiting_on_customer(self) -> Self:
        return self._needing(*ON_CUSTOMER)

    def _needing(self, *needs: Need) -> Self:
        matches = [models.Q(need_codes__contains=f" {need} ") for need in needs]
        return self.filter(models.Q(*matches, _connector=models.Q.OR))


class Tenant(models.Model):
    """A request for a tenant, and then the mirror of that tenant. Change it only under `lock_tenant`."""

    # What was asked
    name = models.CharField(_("name"), max_length=255)
    external_id = models.CharField(_("external id"), max_length=255, null=True, unique=True)
    domain = models.CharField(_("domain"), max_length=253, blank=True)
    template = models.ForeignKey(Template, models.SET_NULL, null=True, verbose_name=_("template"), related_name="+")
    platform_template = models.CharField(max_length=64, blank=True)
    platform_group = models.CharField(max_length=64, blank=True)
    shared_agent = models.ForeignKey(Agent, models.PROTECT, null=True, related_name="+")
    first_load = models.BooleanField(default=False)
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+", verbose_name=_("owner")
    )
    requested_at = models.DateTimeField(_("requested"), default=timezone.now)
    # The language in which the owner is written to; blank if they are not.
    mail_language = models.CharField(max_length=10, blank=True)
    adopted = models.BooleanField(default=False)
    # `restore_guard.stamp()` of the request. Once it has lapsed, another copy of the database may have sent it.
    request_stamp = models.CharField(max_length=100, blank=True)
    # Rises when the request is discarded, adopts another tenant or accepts a new id. Its set-up links then die.
    generation = models.PositiveIntegerField(default=0, db_default=0)
    # For a tenant that exists: key -> {"secret", "value"}, until they are sent. A value is None until it is given.
    asked_values = EncryptedField()

    # The record, with `contacts`, `notes`, the owner and the template
    cnpj = models.CharField("CNPJ", max_length=14, blank=True)
    tags = models.ManyToManyField(Tag, related_name="tenants", verbose_name=_("tags"))
    due = models.DateField(_("due date"), null=True, db_index=True)

    # What may have reached the platform
    first_sent_at = models.DateTimeField(null=True)
    last_sent_at = models.DateTimeField(null=True)
    sent_names = models.JSONField(default=list)
    edited_after_sending = models.BooleanField(default=False)
    repair_sent_at = models.DateTimeField(null=True)
    # The tenant that already had this external_id, or that `offered_ids` came with, until a person decides.
    conflicting_tenant = EncryptedField()

    # What came back
    platform_id = models.CharField(max_length=64, null=True, unique=True)
    platform_name = models.CharField(max_length=255, blank=True)
    platform_domain = models.CharField(max_length=253, blank=True)
    platform_status = models.CharField(max_length=255, blank=True)
    failed_step = models.CharField(max_length=255, blank=True)
    token = EncryptedField()
    token_fingerprint = models.CharField(max_length=64, null=True, unique=True)
    agent = models.ForeignKey(Agent, models.PROTECT, null=True, related_name="tenants", verbose_name=_("agent"))
    platform_agent_id = models.CharField(max_length=64, blank=True)
    # None: the platform did not say.
    empty_variables = models.JSONField(null=True)
    # Field -> [what we knew, what the platform said later].
    remote_changes = models.JSONField(default=dict)
    # "id", "external_id" or "agent" -> a value that contradicts ours, until a person accepts it.
    offered_ids = models.JSONField(default=dict)
    # Messages: what was unreadable or not believed in the latest answer.
    answer_warnings = models.JSONField(default=list)
    variables_read_at = models.DateTimeField(null=True)

    # Where it stands
    state = models.CharField(_("state"), max_length=20, choices=State, default=State.QUEUED)
    problem = models.JSONField(null=True)
    problem_cause = models.CharField(max_length=30, blank=True)
    platform_message = models.TextField(blank=True)
    provisioned_at = models.DateTimeField(null=True, db_index=True)
    variables_unconfirmed = models.BooleanField(default=False)
    empties_accepted = models.BooleanField(default=False)
    load = models.CharField(max_length=20, choices=Load, default=Load.NONE)
    load_at = models.DateTimeField(null=True)
    # With `requested_at`, `provisioned_at` and the agent's `installed_at`, these date the stages. Each is set once.
    credentials_at = models.DateTimeField(null=True)
    first_load_at = models.DateTimeField(null=True)
    data_confirmed_at = models.DateTimeField(null=True)
    # The onboarding needs no load from then on, so a later one is upkeep.
    left_to_schedule_at = models.DateTimeField(null=True)
    closed_at = models.DateTimeField(null=True)
    # The last template that this portal applied: its `TemplateChoice.code`, and when.
    applied_template = models.CharField(max_length=80, blank=True, db_index=True)
    applied_at = models.DateTimeField(null=True)
    # Job type -> why the latest one failed, until it is mended or dismissed.
    failures = models.JSONField(default=dict)
    notified_sections = models.JSONField(default=list)
    updated_at = models.DateTimeField(auto_now=True)

    # Derived, so that lists need no more than this row
    missing_required = models.JSONField(default=list)
    need_codes = models.CharField(max_length=500, blank=True)
    # The section of its first need, or RUNNING.
    attention = models.CharField(_("needs"), max_length=20, choices=Attention, blank=True)
    attention_since = models.DateTimeField(null=True)
    search_text = models.TextField()
    # The part of `search_text` that comes from contacts and tags, so that locking a tenant need not read them.
    record_search_text = models.TextField(blank=True)
    similarity_key = models.CharField(max_length=255, db_index=True)

    objects = TenantQuerySet.as_manager()

    class Meta:
        verbose_name = _("tenant")
        verbose_name_plural = _("tenants")
        default_permissions = ("view",)
        permissions = [
            ("onboard_tenant", "Can onboard tenants"),
            ("change_variables", "Can change a tenant's variables"),
            ("reveal_tenant_token", "Can reveal a Tenant Token"),
            ("change_record", "Can change a customer's record"),
            ("close_tenant", "Can close a customer"),
        ]
        indexes = [
            models.Index(fields=["attention", "attention_since"], name="tenant_worklist"),
            models.Index(fields=["need_codes", "attention_since"], name="tenant_by_needs"),
            models.Index(fields=["state", "-id"], name="tenant_by_state"),
            models.Index(fields=["name"], name="tenant_by_name"),
            models.Index(fields=["cnpj"], name="tenant_by_cnpj"),
            models.Index(fields=["due"], condition=UNFINISHED, name="tenant_unfinished"),
            models.Index(fields=["id"], condition=~models.Q(remote_changes={}), name="tenant_changed_remotely"),
        ]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return page_url("admin:onboarding_tenant_change", self.pk)

    def get_state_display(self) -> str:  # type: ignore[no-redef]
        # Django's own translates the label of every state, each time.
        return str(State(self.state).label)

    @property
    def reference(self) -> str:
        """How a sheet or a command names this tenant."""
        return self.external_id or (f"{BY_PLATFORM_ID}{self.platform_id}" if self.platform_id else "")

    @property
    def draft_subject(self) -> str:
        """The key that links a draft to this tenant. It avoids `reverse()`, which imports all views in workers."""
        return f"tenant:{self.pk}"

    @property
    def job_group(self) -> int:
        return self.pk

    def api(self) -> horusbi.Api:
        if not self.token:
            raise ServiceError(
                "tenant_token_missing",
                _("The portal has no Tenant Token for “%(name)s”. Enter it on the tenant's page."),
                name=self.name,
            )
        return platform.api(self.token)

    def jobs(self) -> JobQuerySet:
        """The jobs that create or change this tenant."""
        return Job.objects.about(self).filter(kind__in=list(TenantJob))

    @property
    def needs(self) -> list[Need]:
        """What a person must still do, failures first."""
        return unpack(self.need_codes)

    @property
    def needs_display(self) -> str:
        running = [Attention.RUNNING] if self.attention == Attention.RUNNING else []
        return "; ".join(str(each.label) for each in [*running, *self.needs])

    @property
    def version(self) -> str:
        """A stamp that changes whenever the row does. A confirmation carries the one that the person saw."""
        return f"{self.updated_at.timestamp():.6f}"

    @property
    def optional_empty(self) -> list[str]:
        return [key for key in self.empty_variables or [] if key not in self.missing_required]

    @property
    def tone(self) -> str:
        return TONES.get(State(self.state), "plain")

    @property
    def template_ref(self) -> horusbi.TemplateRef:
        return horusbi.TemplateRef(self.platform_template, self.platform_group)

    @property
    def under_way(self) -> bool:
        return self.state in UNDER_WAY

    @property
    def in_use(self) -> bool:
        return self.state in IN_USE

    @property
    def on_platform(self) -> bool:
        return self.state in ON_PLATFORM

    @property
    def may_exist(self) -> bool:
        """Whether a tenant of ours may exist under this external_id, which is then fixed."""
        return self.first_sent_at is not None or self.platform_id is not None

    @property
    def apply_failed(self) -> bool:
        return horusbi.means_failed(self.platform_status)

    @property
    def correctable(self) -> bool:
        return self.state in (*UNDECIDED, State.ASKING) and self.platform_id is None

    @property
    def awaits_values(self) -> bool:
        """Whether the customer has still to give a value."""
        return self.state == State.ASKING or any(item["value"] is None for item in (self.asked_values or {}).values())

    @property
    def discardable(self) -> bool:
        return self.state in (*UNDECIDED, State.PROPOSED, State.ASKING, State.WAITING) and self.platform_id is None

    @property
    def acceptable(self) -> bool:
        """Whether a person may accept it as it is: it exists and has not failed, but is not known to be complete."""
        doubtful = self.state in (State.STALLED, State.INCOMPLETE)
        return doubtful and self.platform_id is not None and not self.apply_failed

    @property
    def lacks_agent(self) -> bool:
        return self.state == State.PROVISIONED and self.agent_id is None and not self.platform_agent_id

    @property
    def load_held(self) -> bool:
        return bool(self.missing_required or self.variables_unconfirmed or self.failures.keys() & BEFORE_A_LOAD)


class Variable(models.Model):
    """A tenant's variable, as last sent to the platform or read from it."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="variables")
    key = models.CharField(max_length=255)
    # Set on a per-agent value: the platform's id of that agent.
    agent = models.CharField(max_length=64, blank=True)
    # None once a secret has been erased, or if the portal never knew it.
    value = EncryptedField()
    empty = models.BooleanField(default=False)
    # The platform shows this value, but we take it for a secret and so did not copy it.
    withheld = models.BooleanField(default=False)
    description = models.TextField(blank=True)
    secret = models.BooleanField()
    # The customer is to give this value. While the request waits for them, None means that they have not.
    ask_customer = models.BooleanField(default=False)

    class Meta:
        default_permissions = ()
        ordering = ["pk"]
        constraints = [models.UniqueConstraint(fields=["tenant", "key", "agent"], name="one_value_per_key_and_agent")]
