"""What follows from each answer to the create call. These tests have no database, so a query would fail them."""

from datetime import UTC, datetime, timedelta

import pytest

from onboarding.models import State, Tenant
from onboarding.services.creation_rules import Decision, Facts, decide, decide_refusal
from portal import horusbi
from portal.horusbi import Cause

SENT_AT = datetime(2026, 3, 2, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)
KNOWN, REPAIRED = {"platform_id": "7"}, {"platform_id": "7", "repair_sent_at": SENT_AT}
CREATED, EXISTED, UNSAID = {"created": True}, {"created": False}, {}
UNCLEAR = {"data": {"statusDetail": {"step": "dataflows"}}}
FAILED, ODD = {"status": "failed"}, {"status": "pondering"}
BEFORE, AFTER = ({"criado_em": moment.isoformat()} for moment in (SENT_AT - HOUR, SENT_AT))
RESENT = {"sent_before": True}
RUNNING = {"apply_may_be_running": True}

# The request, the tenant in the answer, the rest of the answer, the facts, and what follows.
TABLE = {
    "created": ({}, ODD, CREATED, RUNNING, Decision.FINISH),
    "created under another tenant's id": ({}, {}, CREATED, {"id_taken": True}, Decision.ID_TAKEN),
    "created again under a new id": ({"platform_id": "6"}, {}, CREATED, {}, Decision.ID_CHANGED),
    "created, unclear, just now": ({}, {}, CREATED | UNCLEAR, RUNNING, Decision.WAIT),
    "created, unclear, long ago": ({}, {}, CREATED | UNCLEAR, {}, Decision.UNKNOWN_STATUS),
    "unclear on a late replay": (KNOWN, {"status": []}, EXISTED | UNCLEAR, {}, Decision.ASK_AGAIN),
    "unclear twice": (KNOWN, {"status": []}, EXISTED | UNCLEAR, {"asked_twice": True}, Decision.UNKNOWN_STATUS),
    "existed at the first call": ({}, AFTER, EXISTED, {}, Decision.CONFLICT),
    "existed after a lost answer": ({}, {}, EXISTED, RESENT, Decision.FINISH),
    "existed under another name": ({}, {"nome": "Outra"}, EXISTED, RESENT, Decision.CONFLICT),
    "existed before the first call": ({}, BEFORE, EXISTED, RESENT, Decision.CONFLICT),
    "existed, and the portal has it": ({}, {}, EXISTED, RESENT | {"id_taken": True}, Decision.CONFLICT),
    "made by a lost copy of the database": ({}, BEFORE, EXISTED, {"restored": True}, Decision.FINISH),
    "origin unsaid, but new": ({}, AFTER, UNSAID, {}, Decision.FINISH),
    "origin unsaid, with no time": ({}, {}, UNSAID, {}, Decision.CONFLICT),
    "name unreadable": ({}, {"nome": []}, EXISTED, RESENT, Decision.ASK_AGAIN),
    "name unreadable twice": ({}, {"nome": []}, EXISTED, RESENT | {"asked_twice": True}, Decision.CONFLICT),
    "name unreadable, id known": (KNOWN, {"nome": []}, EXISTED, RESENT, Decision.FINISH),
    "done": (KNOWN, ODD, EXISTED, RUNNING | {"status_means_done": True}, Decision.FINISH),
    "perhaps still applying": (KNOWN, ODD, EXISTED, RUNNING, Decision.WAIT),
    "never done": (KNOWN, ODD, EXISTED, {}, Decision.UNKNOWN_STATUS),
    "failed": ({}, FAILED, CREATED, {}, Decision.REPAIR),
    "failed in a restored database": (KNOWN, FAILED, EXISTED, {"restored": True}, Decision.APPLY_FAILED),
    "failed after its repair": (REPAIRED, FAILED, EXISTED, RUNNING, Decision.APPLY_FAILED),
    "failed, repair unanswered": (REPAIRED, FAILED, EXISTED, RUNNING | {"repair_unanswered": True}, Decision.WAIT),
    "failed, repair overdue": (REPAIRED, FAILED, EXISTED, {"repair_unanswered": True}, Decision.APPLY_FAILED),
}


@pytest.mark.parametrize(("row", "remote", "outcome", "facts", "decision"), TABLE.values(), ids=TABLE)
def test_what_follows_an_answer(row, remote, outcome, facts, decision):
    tenant = Tenant(
        external_id="1042", sent_names=["Sol"], requested_at=SENT_AT - 2 * HOUR, first_sent_at=SENT_AT, **row
    )
    remote = horusbi.Tenant.read({"id": "7", "nome": "Sol", "external_id": "1042"} | remote)

    assert decide(tenant, remote, horusbi.Outcome.read(outcome), Facts(**facts)) is decision


@pytest.mark.parametrize(
    ("refusal", "platform_id", "state", "cause", "quoted"),
    [
        (horusbi.Refusal("No", 400, Cause.NAME), None, State.REJECTED, Cause.NAME, "No"),
        (horusbi.Refusal("No", 400, Cause.NAME), "7", State.STALLED, Cause.NAME, "No"),
        (horusbi.Refusal("No", 400), None, State.REJECTED, "other", "No"),
        (horusbi.Unauthorized("No", tenant_token=False), None, State.STALLED, "unauthorized", ""),
        (horusbi.Redirected("No", 302), None, State.STALLED, "redirected", ""),
    ],
)
def test_what_follows_a_refusal(refusal, platform_id, state, cause, quoted):
    new_state, _problem, *rest = decide_refusal(Tenant(platform_id=platform_id), refusal)

    assert (new_state, *rest) == (state, cause, quoted)
