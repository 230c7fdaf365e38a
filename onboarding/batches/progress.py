"""Where a batch stands, counted from its tenants as they are now."""

import math
from collections import Counter
from dataclasses import dataclass

from django.db.models import Count, QuerySet
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy
from django_stubs_ext import StrOrPromise

from onboarding.batches.models import COUNTED, OWN, Batch, Row
from onboarding.models import State
from onboarding.models.tenant import UNDECIDED, UNDER_WAY

PENDING = (State.WAITING, *UNDER_WAY)


@dataclass(frozen=True)
class Group:
    label: StrOrPromise
    tone: str
    # Empty for the rows that were left out, or whose tenant already existed.
    states: tuple[State, ...] = ()

    def among(self, rows: QuerySet[Row]) -> QuerySet[Row]:
        if not self.states:
            return rows.exclude(stage__in=COUNTED)
        return rows.filter(stage__in=COUNTED, tenant__state__in=self.states)


GROUPS = {
    "done": Group(pgettext_lazy("rows", "Provisioned"), "good", (State.PROVISIONED,)),
    "flying": Group(_("In flight"), "busy", UNDER_WAY),
    "waiting": Group(_("Waiting"), "plain", (State.WAITING,)),
    "failed": Group(pgettext_lazy("rows", "Failed"), "bad", (*UNDECIDED, State.INCOMPLETE)),
    # An adopted tenant existed before, so the row's template and variables were never applied.
    "discarded": Group(_("Cancelled, discarded or adopted"), "plain", (State.DISCARDED, State.ADOPTED)),
    "other": Group(_("Skipped or left out"), "plain"),
}


class Progress:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        # Rows by their tenant's state: all of them, this batch's own work, and those left to an earlier request.
        self.states: Counter[str | None] = Counter()
        self.own: Counter[str] = Counter()
        self.shared: Counter[str] = Counter()
        for stage, state, count in batch.rows.values_list("stage", "tenant__state").annotate(Count("pk")):
            self.states[state if stage in COUNTED else None] += count
            self.own[state] += count if stage in OWN else 0
            self.shared[state] += count if stage == Row.Stage.SHARED else 0
        self.counts = {
            name: sum(self.states[state] for state in group.states) if group.states else self.states[None]
            for name, group in GROUPS.items()
        }
        self.stored = self.states.total()
        self.total = self.stored - self.counts["other"]
        self.left = self.counts["flying"] + self.counts["waiting"]
        self.ended = self.total - self.left
        self.left_elsewhere = sum(self.shared[state] for state in PENDING)
        self.discarded_elsewhere = self.shared[State.DISCARDED]

    def other_batches(self) -> QuerySet[Batch]:
        """The batches in which this one's shared rows are still to be created."""
        tenants = self.batch.rows.filter(stage=Row.Stage.SHARED, tenant__state__in=PENDING).values("tenant")
        return Batch.objects.filter(pk__in=Row.objects.filter(tenant__in=tenants, stage__in=OWN).values("batch"))

    @property
    def seconds_left(self) -> float | None:
        if self.batch.state != Batch.State.RUNNING or not (self.batch.row_seconds and self.counts["flying"]):
            return None
        return max(math.ceil(self.left / self.counts["flying"]) * self.batch.row_seconds, 1)
