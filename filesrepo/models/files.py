"""The mirror of the platform's files, and the links to them."""

import hashlib
from typing import Any, Self

from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from onboarding.models import Tenant
from portal.crypto.fields import EncryptedField

NEWEST_FIRST = ["-modified_at", "-id"]


def files_url(tenant_id: int) -> str:
    return f"{reverse('admin:filesrepo_file_changelist')}?tenant={tenant_id}"


class TenantFileStats(models.Model):
    """The totals and the last refresh of one tenant's files. Whoever changes their mirror locks this row."""

    tenant = models.OneToOneField(Tenant, models.CASCADE, primary_key=True, related_name="file_stats")
    file_count = models.BigIntegerField(default=0)
    public_count = models.BigIntegerField(default=0)
    size = models.BigIntegerField(default=0)
    # When the latest complete listing began, and the latest attempt at one.
    refreshed_at = models.DateTimeField(null=True)
    tried_at = models.DateTimeField(null=True)
    problem = models.JSONField(null=True)
    # When the tenant or its files were last seen to change. It sets how soon they are read again.
    changed_at = models.DateTimeField(null=True)
    # When the current run of failed readings began. While it lasts, this sets the pace instead.
    failing_since = models.DateTimeField(null=True)
    # The fingerprint of the Tenant Token that the latest refresh was tried with.
    tried_with = models.CharField(max_length=64, blank=True)
    # The names of the listed records whose id could not be read. A name is empty if that could not be read either.
    unreadable = models.JSONField(default=list)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.tenant)

    def get_absolute_url(self) -> str:
        return files_url(self.pk)

    @property
    def job_group(self) -> int:
        return self.tenant_id


class Origin(models.TextChoices):
    API = "api", _("Another system")
    HEC = "hec", _("Manual upload")
    DW = "dw", _("Export or Cadastro")
    ETL = "etl", _("Data load")


class File(models.Model):
    """The mirror of a file on the platform. What the platform says of it is written only by `mirror`."""

    VERSION_FIELDS = ("platform_id", "name", "size", "public", "unreadable", "modified_at", "linked_at")

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+", db_index=False, verbose_name=_("tenant"))
    platform_id = models.CharField(max_length=64)
    name = models.TextField(_("name"))
    size = models.BigIntegerField(_("size"))
    mime = models.TextField(blank=True)
    origin = models.CharField(_("origin"), max_length=20, choices=Origin)
    # Also true while the platform's word on it cannot be read.
    public = models.BooleanField(default=False)
    created_at = models.DateTimeField(_("created"))
    # When the portal last replaced the content, or noticed that someone else had.
    replaced_at = models.DateTimeField(null=True)
    # The date of the content: `replaced_at`, or else `created_at`.
    modified_at = models.DateTimeField(_("modified"), default=timezone.now)
    # When the latest signed link was made here.
    linked_at = models.DateTimeField(null=True)
    url = models.TextField()
    # The platform's label, which for anything sent by the portal is only "Sistema" or "API".
    uploader = models.TextField(blank=True)
    uploaded_by = models.CharField(max_length=150, blank=True)
    search_text = models.TextField()
    # The fields that could not be read in the platform's latest answer. Each holds its last known value, if any.
    unreadable = models.JSONField(default=list)
    # When the platform said all this. Nothing that it said earlier may overwrite it.
    as_of = models.DateTimeField(default=timezone.now)
    # Set while a deletion is waiting: who asked for it, and the `version` that they saw.
    deleter = models.JSONField(null=True)
    # Why the latest deletion did not happen.
    problem = models.JSONField(null=True)

    class Meta:
        verbose_name = _("file")
        verbose_name_plural = _("files")
        default_permissions = ("view",)
        permissions = [
            ("upload_file", "Can upload files"),
            ("replace_file", "Can replace a file's content"),
            ("download_file", "Can download files"),
            ("sign_file", "Can make and reveal signed links"),
            ("publish_file", "Can make files public or private"),
            ("delete_file", "Can delete files"),
        ]
        constraints = [models.UniqueConstraint(fields=["tenant", "platform_id"], name="one_row_per_file")]
        indexes = [
            # With the text in the index, a search never visits the rows that it rejects.
            models.Index(fields=[*NEWEST_FIRST, "search_text"], name="file_newest"),
            models.Index(fields=["tenant", *NEWEST_FIRST], name="file_by_tenant"),
            models.Index(fields=["tenant", "origin", *NEWEST_FIRST], name="file_by_tenant_and_origin"),
            models.Index(fields=["origin", *NEWEST_FIRST, "public"], name="file_by_origin"),
            models.Index(fields=["tenant", "name"], name="file_by_name"),
            models.Index(fields=["size", "id"], name="file_by_size"),
            models.Index(fields=NEWEST_FIRST, condition=Q(public=True), name="file_public"),
            models.Index(fields=["tenant", "id"], condition=Q(deleter__isnull=False), name="file_being_deleted"),
        ]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("admin:filesrepo_file_change", args=[self.pk])

    @property
    def job_group(self) -> int:
        return self.tenant_id

    @property
    def audit_fields(self) -> dict[str, Any]:
        return {"tenant": self.tenant, "target": self.name, "file": self.platform_id}

    @property
    def sent_through_portal(self) -> bool:
        return bool(self.uploaded_by)

    @property
    def unreadable_essentials(self) -> list[str]:
        """The unreadable fields that a decision to replace or delete the file rests on."""
        return [name for name in self.unreadable if name in ("name", "size", "public")]

    @property
    def version(self) -> str:
        """A digest of what a person is shown of the file. A new link changes it; a link's expiry does not."""
        times = [moment and moment.timestamp() for moment in (self.modified_at, self.linked_at)]
        shown = [self.platform_id, self.name, self.size, self.public, self.unreadable_essentials, *times]
        return hashlib.sha256(ascii(shown).encode()).hexdigest()[:16]


class Tombstone(models.Model):
    """A file that has gone, so that a listing made a moment earlier cannot bring it back. See `tombstones`."""

    platform_id = models.CharField(max_length=64, db_index=True)
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    at = models.DateTimeField(default=timezone.now)
    kept = EncryptedField()

    class Meta:
        default_permissions = ()


class LinkQuerySet(models.QuerySet["Link"]):
    def live(self) -> Self:
        return self.filter(expires_at__gt=timezone.now())

    def for_display(self) -> Self:
        return self.live().defer("url").prefetch_related("file").order_by("-expires_at")


class Link(models.Model):
    """A signed link. It ends when it expires or its file is deleted, and no sooner."""

    MAX_NOTE_LENGTH = 200

    file = models.ForeignKey(File, models.CASCADE, related_name="links")
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+", db_index=False)
    # A download's link is used once and not kept.
    url = EncryptedField()
    for_download = models.BooleanField(default=False)
    note = models.CharField(max_length=MAX_NOTE_LENGTH, blank=True)
    issued_by = models.CharField(max_length=150)
    issued_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(db_index=True)

    objects = LinkQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["tenant", "expires_at"], name="link_by_tenant")]
