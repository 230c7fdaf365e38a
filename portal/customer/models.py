import uuid
from datetime import timedelta
from typing import Self

from django.conf import settings
from django.contrib.auth.models import User
from django.db import models
from django.db.models import F, Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo.models import Link
from onboarding.models import Contact, Need, State, Tenant
from portal.audit.models import Via
from portal.audit.trail import Actor
from portal.crypto.fields import EncryptedField
from portal.crypto.keys import fingerprint
from portal.jobs import restore_guard

DEFAULT_DAYS, MAX_DAYS = 7, 30
MAX_WRONG_CODES = 5
ENDED = (State.DISCARDED, State.CLOSED)
# A proposal gets no link until a person has confirmed it.
WITHOUT_LINKS = (*ENDED, State.PROPOSED)


class Status(models.TextChoices):
    LIVE = "live", _("Active")
    LOCKED = "locked", _("Locked by wrong codes")
    EXPIRED = "expired", _("Expired")
    ORPHANED = "orphaned", _("Its maker has lost access")
    RESTORED = "restored", _("Made before a restore")
    REVOKED = "revoked", _("Revoked")


class SetupLinkQuerySet(models.QuerySet["SetupLink"]):
    def current(self) -> Self:
        """The links that work, or that staff could renew."""
        return self.filter(revoked_at=None, generation=F("tenant__generation")).exclude(tenant__state__in=ENDED)

    def unexpired(self) -> Self:
        return self.current().filter(expires_at__gt=timezone.now())

    def locked(self) -> Self:
        return self.unexpired().filter(wrong_codes__gte=MAX_WRONG_CODES)

    def orphaned(self) -> Self:
        """The links that stopped with their maker's access, while their customer still had a use for them."""
        if not (lapsed := self._lapsed_makers()):
            return self.none()
        return self.unexpired().filter(
            lapsed,
            Q(asks_values=True, tenant__need_codes__contains=f" {Need.CUSTOMER_VALUES} ")
            | Q(hands_over_agent=True, tenant__agent__installed_at=None)
            | Q(max_files__gt=0)
            | Q(pk__in=SetupLink.attachments.through.objects.values("setuplink")),
        )

    def _lapsed_makers(self) -> Q:
        """Matches the links whose maker is deactivated, or lacks a permission that they take. Empty if none is."""
        # Not `unexpired()`: its join is slow with many tenants, and a grant too many does no harm.
        recent = self.filter(revoked_at=None, expires_at__gt=timezone.now()).exclude(maker=None)
        grants = recent.order_by().values_list("maker", "permissions").distinct()
        needed = {name for _maker, names in grants for name in names}
        holders = {name: set(User.objects.with_perm(name).values_list("pk", flat=True)) for name in needed}
        lapsed = Q()
        for maker, names in grants:
            if any(maker not in holders[name] for name in names):
                lapsed |= Q(maker=maker, permissions=names)
        return lapsed

    def inviting(self) -> Self:
        """The links by which a customer can give values or take the agent."""
        working = self.unexpired().filter(restore_guard.stamped_here(), wrong_codes__lt=MAX_WRONG_CODES)
        return working.exclude(self._lapsed_makers()).exclude(asks_values=False, hands_over_agent=False)


class SetupLink(models.Model):
    """What one outsider may do for one tenant, and for how long. Its token and codes are stored only as digests."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="setup_links")
    generation = models.PositiveIntegerField()
    # Names the link in its pages' addresses. It opens nothing.
    key = models.UUIDField(default=uuid.uuid4, unique=True)

    # What it allows
    asks_values = models.BooleanField(default=False)
    hands_over_agent = models.BooleanField(default=False)
    max_files = models.PositiveIntegerField(default=0)
    max_file_size = models.BigIntegerField(default=0)
    attachments = models.ManyToManyField(Link, related_name="+")
    permissions = models.JSONField(default=list)

    # Who gave it, and to whom. A command has no maker.
    maker = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+")
    made_by = models.CharField(max_length=150, blank=True)
    made_at = models.DateTimeField(default=timezone.now)
    days = models.PositiveSmallIntegerField(default=DEFAULT_DAYS)
    expires_at = models.DateTimeField(db_index=True)
    # `restore_guard.stamp()`: a restored database must not bring back a link that has been revoked since.
    stamp = models.CharField(max_length=100)
    # Recognises the chosen contact by address, since editing a record makes its contacts anew.
    contact_digest = models.CharField(max_length=64, blank=True)
    language = models.CharField(max_length=10, default="pt-br")

    # None until the job that mails the link has made its token.
    token_digest = models.CharField(max_length=64, null=True, unique=True)
    # Keys the digests of the codes, which are short, and the customer's cookies. Replacing it ends both.
    secret = EncryptedField()
    code_digests = models.JSONField(default=list)
    wrong_codes = models.PositiveSmallIntegerField(default=0)

    mailed_at = models.DateTimeField(null=True)
    codes_mailed = models.PositiveSmallIntegerField(default=0)
    code_mailed_at = models.DateTimeField(null=True)
    opened_at = models.DateTimeField(null=True)
    revealed_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True)

    objects = SetupLinkQuerySet.as_manager()

    class Meta:
        verbose_name = _("set-up link")
        default_permissions = ()
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.tenant.name

    def get_absolute_url(self) -> str:
        return self.tenant.get_absolute_url()

    @property
    def job_group(self) -> int:
        return self.tenant_id

    @property
    def status(self) -> Status:
        """Worked out afresh from the tenant, the maker and the clock, so that nothing has to tell a link to die."""
        if self.revoked_at or self.generation != self.tenant.generation or self.tenant.state in ENDED:
            return Status.REVOKED
        if self.expires_at <= timezone.now():
            return Status.EXPIRED
        if self.maker and not (self.maker.is_active and self.maker.has_perms(self.permissions)):
            return Status.ORPHANED
        if restore_guard.from_another_copy(self.stamp):
            return Status.RESTORED
        return Status.LOCKED if self.wrong_codes >= MAX_WRONG_CODES else Status.LIVE

    @property
    def recipient(self) -> Contact | None:
        """Where its mail goes: only to the chosen contact, or to the first with an address if none was chosen."""
        contacts = (contact for contact in self.tenant.contacts.all() if contact.email)
        return next((each for each in contacts if self.contact_digest in ("", self.digest_of(each))), None)

    def digest_of(self, contact: Contact) -> str:
        return fingerprint(f"{self.key} {contact.email.lower()}")

    @property
    def sender_key(self) -> str:
        """Names its customer on the uploads that they send."""
        return f"setup:{self.pk}"

    def actor(self, address: str = "") -> Actor:
        return Actor(Via.CUSTOMER, address=address, permissions=frozenset(self.permissions))

    def issue(self, actor: Actor) -> None:
        """Start its days from now, on this actor's authority."""
        self.maker, self.made_by, self.made_at = actor.user, actor.name, timezone.now()
        self.expires_at, self.stamp = self.made_at + timedelta(days=self.days), restore_guard.stamp()


class Brand(models.Model):
    """One row: the company's name, logo and colour, as customers see them."""

    name = models.CharField(_("company name"), max_length=60, blank=True)
    colour = models.CharField(_("colour"), max_length=7, default="#1f5f8b")
    logo = models.BinaryField(default=b"")
    logo_type = models.CharField(max_length=20, blank=True)

    class Meta:
        verbose_name = _("set-up page")
        default_permissions = ("change",)

    def __str__(self) -> str:
        return self.name

    @classmethod
    def load(cls) -> Self:
        return cls.objects.defer("logo").first() or cls(pk=1)
