"""Decides, before any byte moves, which of the files on offer may be uploaded and under what name."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum

from django.db import transaction
from django.template.defaultfilters import filesizeformat
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from filesrepo import listing, mirror, names, spool
from filesrepo.models import UNDER_WAY, Upload
from onboarding.models import Tenant
from portal.audit.trail import Actor
from portal.core.phrases import Refused
from portal.core.text import fold
from portal.horusbi.files import LARGEST_FILE, Files
from portal.jobs import consent

# Beyond this many names in use, the warnings about them rest on the last refresh.
MOST_REREAD = 10


class Choice(StrEnum):
    ASK = ""
    REPLACE = "replace"
    KEEP_BOTH = "keep-both"


class TooLarge(Refused):
    pass


@dataclass
class Offer:
    """A file that someone wants to upload. Afterwards it has an upload, a refusal, or else a question to answer."""

    name: str
    size: int
    mime: str = ""
    # Tells one version of a local file from the next; without it, nothing is resumed.
    version: str = ""
    choice: Choice = Choice.ASK
    # If given, the only file that REPLACE may overwrite: the one that the person was warned about.
    target: str = ""

    upload: Upload | None = None
    refusal: Refused | None = None
    holders: names.Holders = field(default_factory=names.Holders)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(ascii([self.name, self.size, self.version]).encode()).hexdigest() if self.version else ""

    @property
    def replaceable(self) -> bool:
        files = self.holders.files
        return bool(files) and not self.holders.obstacle(self.size) and self.target in ("", files[0].platform_id)


def inspect(files: Files, tenant: Tenant, offers: list[Offer], check: listing.Check = lambda: None) -> None:
    """Refuse what can never go, and learn from the platform which of the other names are in use."""
    for offer in offers:
        try:
            offer.name = names.clean(offer.name)
            if offer.size > LARGEST_FILE:
                raise TooLarge(_("The platform takes at most 2,147,483,647 bytes in a file. Split or compress it."))
        except Refused as refusal:
            offer.refusal = refusal
    if wanted := [offer.name for offer in offers if not offer.refusal]:
        began = timezone.now()
        listing.learn_names(files, tenant, began, check)
        doubtful = [file for file in names.files_called(tenant, wanted) if file.as_of < began]
        with suppress(TimeoutError):
            for file in doubtful[:MOST_REREAD]:
                check()
                mirror.reread(files, tenant, file.platform_id)


@transaction.atomic
def admit(tenant: Tenant, offers: list[Offer], actor: Actor) -> None:
    """After `inspect`: start, or find again, an upload for each offer whose name is free or whose choice says how."""
    mirror.lock(tenant)
    offers = [offer for offer in offers if not offer.refusal]
    held = names.holders(tenant, {offer.name for offer in offers})
    mine = Upload.objects.filter(tenant=tenant, owner=actor.user, state__in=UNDER_WAY)
    begun = {each.fingerprint: each for each in mine.filter(fingerprint__in={o.fingerprint for o in offers} - {""})}
    room, new = spool.room(), []
    for offer in offers:
        offer.holders, name, replaces = held[offer.name], offer.name, ""
        if offer.fingerprint in begun:
            offer.upload = begun.pop(offer.fingerprint)
            continue
        if offer.size > room:
            text = _("The portal's spool has room for only %(room)s. Wait for other uploads to end, or free its disk.")
            offer.refusal = TooLarge(text, room=filesizeformat(room))
            continue
        if offer.holders:
            if offer.choice == Choice.KEEP_BOTH:
                name = names.free_variant(tenant, name, avoiding=held.keys() | {each.name for each in offers})
            elif offer.choice == Choice.REPLACE and offer.replaceable:
                replaces = offer.holders.files[0].platform_id
            else:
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
            replaces=replaces,
            agreed_in=consent.stamp() if replaces else "",
        )
        held[name] = names.Holders(upload=offer.upload)
        room -= offer.size
        new.append(offer.upload)
    Upload.objects.bulk_create(new)
