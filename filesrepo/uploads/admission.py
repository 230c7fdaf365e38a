"""Decides, before any byte moves, which of the files on offer may be uploaded and under what name."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum

from django.db import transaction
from django.template.defaultfilters import filesizeformat
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo.mirror import listing, records
from filesrepo.models import UNDER_WAY, File, Upload
from filesrepo.uploads import names, spool
from onboarding.models import Tenant
from portal import horusbi
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.core.text import fold
from portal.horusbi.files import LARGEST_FILE, Files, UnreadableAnswer
from portal.jobs import restore_guard

# Beyond this many names in use, the warnings about them rest on the last refresh.
MAX_REREAD = 10


class Choice(StrEnum):
    ASK = ""
    REPLACE = "replace"
    KEEP_BOTH = "keep-both"


class TooLargeError(ServiceError):
    pass


@dataclass
class UploadRequest:
    """A file that someone wants to upload. Afterwards it has an upload, a refusal, or else a question to answer."""

    name: str
    size: int
    mime: str = ""
    # Tells one version of a local file from the next; without it, nothing is resumed.
    version: str = ""
    choice: Choice = Choice.ASK
    # The only `File.version` that REPLACE may overwrite: the one that the person was shown. None is for any.
    target: str | None = None
    drop: str = ""
    metadata: str = ""

    upload: Upload | None = None
    refusal: ServiceError | None = None
    holders: names.NameConflict = field(default_factory=names.NameConflict)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(ascii([self.name, self.size, self.version]).encode()).hexdigest() if self.version else ""


def consent_to_replace(target: File | None) -> dict[str, str]:
    """The fields of an upload that say which file it may overwrite, if any."""
    if target is None:
        return {"replaces": "", "replaces_version": "", "agreed_in": ""}
    return {"replaces": target.platform_id, "replaces_version": target.version, "agreed_in": restore_guard.stamp()}


def inspect(files: Files, tenant: Tenant, offers: list[UploadRequest], check: listing.Check = lambda: None) -> None:
    """Refuse what can never go, and learn from the platform which of the other names are in use.

    During an outage the mirror's names must do. The worker checks again before it sends, and asks on a clash.
    """
    for offer in offers:
        try:
            offer.name = names.clean(offer.name)
            if offer.size > LARGEST_FILE:
                raise TooLargeError(
                    "file_too_large",
                    _("The platform takes at most 2,147,483,647 bytes in a file. Split or compress it."),
                )
        except ServiceError as refusal:
            offer.refusal = refusal
    if wanted := [offer.name for offer in offers if not offer.refusal]:
        try:
            _update_names(files, tenant, wanted, check)
        except (horusbi.NotSent, horusbi.UnknownOutcome, listing.Busy):
            if not listing.platform_is_down():
                raise


def _update_names(files: Files, tenant: Tenant, wanted: list[str], check: listing.Check) -> None:
    began = timezone.now()
    listing.learn_names(files, tenant, began, check)
    in_use = names.files_called(tenant, wanted)
    doubtful = [file for file in in_use if file.doubts or not records.is_since(file.as_of, began)]
    with suppress(TimeoutError):
        for file in doubtful[:MAX_REREAD]:
            check()
            with suppress(UnreadableAnswer):
                records.reread(files, tenant, file.platform_id)


@transaction.atomic
def admit(tenant: Tenant, offers: list[UploadRequest], actor: Actor) -> None:
    """After `inspect`: start, or find again, an upload for each offer whose name is free or whose choice says how."""
    records.lock(tenant)
    offers = [offer for offer in offers if not offer.refusal]
    held = names.holders(tenant, {offer.name for offer in offers})
    mine = Upload.objects.filter(tenant=tenant, owner=actor.user, state__in=UNDER_WAY)
    begun = {each.fingerprint: each for each in mine.filter(fingerprint__in={o.fingerprint for o in offers} - {""})}
    room, new = spool.room(), []
    for offer in offers:
        offer.holders, name, target = held[offer.name], offer.name, None
        if offer.fingerprint in begun:
            offer.upload = begun.pop(offer.fingerprint)
            continue
        if offer.size > room:
            offer.refusal = TooLargeError(
                "spool_full",
                _(
                    "The portal's spool has room for only %(room)s. "
                    "Wait for other uploads to end, retry or discard those that have stopped, or free its disk."
                ),
                room=filesizeformat(room),
            )
            continue
        if offer.holders:
            if offer.choice == Choice.KEEP_BOTH:
                name = names.free_variant(tenant, name, avoiding=held.keys() | {each.name for each in offers})
            elif offer.choice != Choice.REPLACE or not (target := offer.holders.target(offer.size, offer.target)):
                continue
        offer.upload = Upload(
            tenant=tenant,
            name=name,
            size=offer.size,
            mime=names.mime_of(name, offer.mime),
            search_text=fold(name),
            fingerprint=offer.fingerprint,
            owner=actor.user,
            sender=actor.remember(),
            drop=offer.drop,
            metadata=offer.metadata,
            **consent_to_replace(target),
        )
        held[name] = names.NameConflict(upload=offer.upload)
        room -= offer.size
        new.append(offer.upload)
    Upload.objects.bulk_create(new)
