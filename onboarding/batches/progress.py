"""Where a batch stands, counted from its rows and their tenants as they are now."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from django.db.models import Count, Q, QuerySet
from django.template.defaultfilters import floatformat
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy
from django_stubs_ext import StrOrPromise

from onboarding.batches.models import COUNTED, OWN, Batch, Row
from onboarding.models import State
from onboarding.models.tenant import UNDECIDED, UNDER_WAY

PENDING = (State.WAITING, *UNDER_WAY)


@dataclass(frozen=True)
class Group:
    """A tile of the batch's page: the rows in these `stages`, and a sheet's rows whose tenant is in these `states`."""

    label: StrOrPromise
    tone: str
    stages: tuple[Row.Stage, ...] = ()
    states: tuple[State, ...] = ()
    # Shown only when it has rows.
    rare: bool = False

    def among(self, rows: QuerySet[Row]) -> QuerySet[Row]:
        return rows.filter(Q(stage__in=self.stages) | Q(stage__in=COUNTED, tenant__state__in=self.states))


class Tile(NamedTuple):
    name: str
    label: StrOrPromise
    tone: str
    rows: int


Stage = Row.Stage
GROUPS = {
    "done": Group(pgettext_lazy("rows", "Provisioned"), "good", (Stage.DONE,), (State.PROVISIONED,)),
    "updated": Group(_("Records changed"), "good", (Stage.UPDATED,), rare=True),
    "proposed": Group(_("Proposal to confirm"), "warn", states=(State.PROPOSED,), rare=True),
    "asking": Group(_("Waiting for the customer"), "warn", states=(State.ASKING,), rare=True),
    "flying": Group(_("In flight"), "busy", (Stage.STARTED,), UNDER_WAY),
    "waiting": Group(_("Waiting"), "plain", (Stage.PENDING,), (State.WAITING,)),
    "failed": Group(pgettext_lazy("rows", "Failed"), "bad", (Stage.FAILED,), (*UNDECIDED, State.INCOMPLETE)),
    "unsettled": Group(_("Outcome unknown"), "warn", (Stage.UNSETTLED,), rare=True),
    # An adopted tenant existed before, so the row's template and variables were never applied.
    "discarded": Group(
        _("Cancelled, discarded, adopted or closed"),
        "plain",
        (Stage.CANCELLED,),
        (State.DISCARDED, State.ADOPTED, State.CLOSED),
        rare=True,
    ),
    "unchanged": Group(_("Nothing to change"), "plain", (Stage.UNCHANGED,), rare=True),
    "other": Group(_("Skipped or left out"), "plain", (Stage.SKIPPED, Stage.HIDDEN, Stage.INVALID), rare=True),
}
ROLLOUT_GROUPS = GROUPS | {
    "done": replace(GROUPS["done"], label=pgettext_lazy("rows", "Done")),
    "discarded": replace(GROUPS["discarded"], label=pgettext_lazy("rows", "Cancelled")),
    "other": replace(GROUPS["other"], label=pgettext_lazy("rows", "Skipped")),
}


class Progress:
    def __init__(self, batch: Batch) -> None:
        self.batch, self.groups = batch, ROLLOUT_GROUPS if batch.action else GROUPS
        self.counts = dict.fromkeys(GROUPS, 0)
        # A sheet's rows by their tenant's state: this batch's own work, and those left to an earlier request.
        self.own: Counter[str] = Counter()
        self.shared: Counter[str] = Counter()
        for stage, state, count in batch.rows.values_list("stage", "tenant__state").annotate(Count("pk")):
            self.own[state] += count if stage in OWN else 0
            self.shared[state] += count if stage == Stage.SHARED else 0
            for name, group in GROUPS.items():
                self.counts[name] += (
                    count if stage in group.stages or (stage in COUNTED and state in group.states) else 0
                )
        self.stored = sum(self.counts.values())
        # A sheet's rows that are in no tile: they are still to be stored or, if it was cancelled, never will be.
        self.unstored = 0 if batch.action else batch.size - self.stored
        self.to_store = 0 if batch.over or batch.was_cancelled else self.unstored
        # Those of them that ask for a tenant. The others change a record, or are left out.
        self.unstored_requests = min(self.unstored, batch.options.get("requests", batch.size) - self.own.total())
        self.total = self.stored - sum(self.counts[name] for name in ("other", "updated", "unchanged"))
        self.total += self.unstored_requests
        self.left = self.counts["flying"] + self.counts["waiting"] + (self.unstored_requests if self.to_store else 0)
        self.ended = self.total - self.left
        self.left_elsewhere = sum(self.shared[state] for state in PENDING)
        self.discarded_elsewhere = self.shared[State.DISCARDED]

    @property
    def headline(self) -> str:
        if self.counts["updated"] and not self.total:
            return _("Records changed: %(count)s.") % {"count": floatformat(self.counts["updated"], "g")}
        text = _("%(done)s of %(total)s done") if self.batch.action else _("%(done)s of %(total)s provisioned")
        return text % {"done": floatformat(self.counts["done"], "g"), "total": floatformat(self.total, "g")}

    @property
    def tiles(self) -> list[Tile]:
        return [
            Tile(name, group.label, group.tone, self.counts[name])
            for name, group in self.groups.items()
            if self.counts[name] or not group.rare
        ]

    @property
    def summary(self) -> str:
        """The tiles that have rows, as one line."""
        return " ".join(f"{tile.label}: {tile.rows}." for tile in self.tiles if tile.rows)

    def other_batches(self) -> QuerySet[Batch]:
        """The batches in which this one's shared rows are still to be created."""
        tenants = self.batch.rows.filter(stage=Row.Stage.SHARED, tenant__state__in=PENDING).values("tenant")
        return Batch.objects.filter(pk__in=Row.objects.filter(tenant__in=tenants, stage__in=OWN).values("batch"))

    @property
    def seconds_left(self) -> float | None:
        if self.batch.state != Batch.State.RUNNING or not (self.batch.row_seconds and self.counts["flying"]):
            return None
        return max(math.ceil(self.left / self.counts["flying"]) * self.batch.row_seconds, 1)
