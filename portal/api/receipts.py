"""Takes a request for a tenant once, however often it is sent."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from django.db import transaction
from django.db.models import F
from django.utils.crypto import constant_time_compare
from django.utils.translation import gettext_lazy as _

from onboarding.models import State, Tenant
from onboarding.services.validation import Problem
from portal.api.models import Receipt
from portal.api.problems import ApiError
from portal.core.errors import ServiceError
from portal.core.messages import Message

TAKEN = Message(
    "external_id_conflict",
    _("This external_id belongs to a tenant that was requested differently. Read that tenant, or use another id."),
)
CLOSED = Message("customer_closed", _("This external_id belongs to a closed customer. Use another."))


def once(
    external_id: str, content: dict[str, Any], submit: Callable[[], tuple[Tenant, list[Problem]]]
) -> tuple[Receipt, bool]:
    """The receipt for this content, and whether it is new. `submit` stores the request, and returns its warnings."""
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    if receipt := _earlier(external_id, digest):
        return receipt, False
    try:
        with transaction.atomic():
            tenant, warnings = submit()
            stored = {"tenant": tenant, "digest": digest, "warnings": warnings}
            return Receipt.objects.update_or_create(stored, external_id=external_id)[0], True
    except (ServiceError, ApiError):
        # Another request for this id may have arrived at the same moment, and won.
        if receipt := _earlier(external_id, digest):
            return receipt, False
        raise


def _earlier(external_id: str, digest: str) -> Receipt | None:
    # Read first: whoever sees a tenant then also sees the receipt that was stored with it.
    state = Tenant.objects.filter(external_id=external_id).values_list("state", flat=True).first()
    receipt = Receipt.objects.filter(external_id=external_id).annotate(state=F("tenant__state")).first()
    if (state or (receipt and receipt.state)) == State.CLOSED:
        raise ApiError(409, CLOSED, "external_id")
    taken = state not in (None, State.DISCARDED)
    # Its request still stands for this id if a person has given it another.
    stands = receipt and receipt.state != State.DISCARDED
    if receipt and constant_time_compare(receipt.digest or "", digest) and (stands or not taken):
        return receipt
    if taken or stands:
        raise ApiError(409, TAKEN, "external_id")
    return None
