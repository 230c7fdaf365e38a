"""Tells owners of the set-up links that stop working when their maker loses access."""

from collections import defaultdict
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext_lazy as _

from onboarding.services.mail import tell_owner
from portal.core.messages import Message
from portal.customer.models import SetupLink


def listed() -> QuerySet[SetupLink]:
    return SetupLink.objects.orphaned()


def watch(**kwargs: Any) -> None:
    """Before a change to people or groups. By its commit, a leaver's customers have their new owner."""
    transaction.on_commit(partial(_tell_owners, set(listed().values_list("pk", flat=True))))


def _tell_owners(known: set[int]) -> None:
    """One mail for each owner, since a batch can have made hundreds of links."""
    by_owner = defaultdict(list)
    for link in listed().select_related("tenant__owner"):
        if link.pk not in known:
            by_owner[link.tenant.owner_id].append(link)
    text = _(
        "Its set-up link has stopped working. %(name)s made it, and no longer has the access that it needs. "
        "Links on your worklist to renew or revoke: %(count)s."
    )
    for links in by_owner.values():
        tell_owner(links[0].tenant, Message("setup_links_orphaned", text, name=links[0].made_by, count=len(links)))
