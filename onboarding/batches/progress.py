"""Where a batch stands, counted from its tenants as they are now."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from django.db.models import Count, Q, QuerySet
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from onboarding.batches.models import OWN, Batch, Row
from onboarding.models import State
from onboarding.models.tenant import UNDECIDED, UNDER_WAY

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise


@dataclass(frozen=True)
class Group:
    label: "StrOrPromise"
    tone: str
    # Empty for the rows whose tenant is not this batch's work.
    states: tuple[State, ...] = ()

    def among(self, rows: QuerySet[Row]) -> QuerySet[Row]:
        return rows.filter(Q(stage__in=OWN, tenant__state__in=self.states) if self.states else ~Q(stage__in=OWN))


GROUPS = {
    "done": Group(pgettext_lazy("rows", "Provisioned"), "good", (State.PROVISIONED,)),
    "flying": Group(_("In flight"), "busy", UNDER_WAY),
    "waiting": Group(_("Waiting"), "plain", (State.WAITING,)),
    "failed": Group(pgettext_lazy("rows", "Failed"), "bad", (*UNDECIDED, State.INCOMPLETE)),
    # An adopted tenant existed before, so the row's template and variables were never applied.
    "discarded": Group(_("Discarded or adopted"), "plain", (State.DISCARDED, State.ADOPTED)),
    "other": Group(_("Skipped or left out"), "plain"),
}


class Progress:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.states: Counter[str | None] = Counter()
        for stage, state, count in batch.rows.values_list("stage", "tenant__state").annotate(Count("pk")):
            self.states[state if stage in OWN else None] += count
        self.counts = {
            name: sum(self.states[state] for state in group.states) if group.states else self.states[None]
            for name, group in GROUPS.items()
        }
        self.stored = self.states.total()
        self.total = self.stored - self.counts["other"]
        self.left = self.counts["flying"] + self.counts["waiting"]
        self.ended = self.total - self.left

    @property
    def seconds_left(self) -> float | None:
        if self.batch.state != Batch.State.RUNNING or not (self.batch.row_seconds and self.counts["flying"]):
            return None
        return max(math.ceil(self.left / self.counts["flying"]) * self.batch.row_seconds, 1)
