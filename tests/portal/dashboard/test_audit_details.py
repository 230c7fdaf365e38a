import ast

import pytest
from django.utils import translation

from onboarding.models.needs import FAILED_JOBS
from portal.audit.actions import ACTIONS
from portal.audit.models import Event
from portal.core.messages import Message
from portal.dashboard.audit import details
from tests.support.stack import ROOT


@pytest.fixture(autouse=True)
def in_english():
    with translation.override("en"):
        yield


@pytest.mark.parametrize(
    ("detail", "expected"),
    [
        ({"cause": "trial"}, "cause: the first row was run as a trial"),
        ({"cause": "name", "reason": Message("five_failed", "Five rows failed.")}, "cause: Five rows failed."),
        ({"outcome": "offline"}, "outcome: the tenant's agent was not running"),
        ({"outcome": "a later code"}, "outcome: a later code"),
        ({"template": "id:11"}, "template: Template 11"),
        ({"template": "group:7"}, "template: Product line 7"),
        ({"template": "default"}, "template: The client's default template"),
        ({"granted": "batches.run_batch, jobs.view_job"}, "granted: Run batches, See jobs and the status page"),
        ({"revoked": "Files, Viewer"}, "revoked: Files, Viewer"),
        (
            {"filters": "action=reveals&since=2026-03-01"},
            "filters: Action: All reveals of tokens and links, From: 2026-03-01",
        ),
        ({"keys": ["A", "B"], "why": Message("some_left", "%(n)s left", n=2)}, "keys: A, B; why: 2 left"),
    ],
)
def test_a_stored_detail_is_shown_in_words(db, detail, expected):
    assert "; ".join(f"{label}: {value}" for label, value in details.readable(Event(detail=detail))) == expected


@pytest.mark.parametrize(
    ("action", "stored", "expected"),
    [
        ("tenant.template_applied", "group:7", "Product line 7"),
        ("tenant.drift_seen", "domain, listed", "domain, no longer listed"),
        ("tenant.exported", "q=p%C3%A3o&state__exact=conflict&o=1", "Search: pão, State: Already existed"),
        *[("tenant.failure_dismissed", need.value, need.label) for need in FAILED_JOBS.values()],
        ("file.uploaded", "default", "default"),
    ],
)
def test_a_subject_that_was_stored_as_a_code_is_shown_in_words(action, stored, expected):
    assert action in ACTIONS
    assert details.subject(Event(action=action, target=stored)) == expected


def test_every_detail_that_the_code_records_has_a_label():
    sources = [path for package in ("portal", "onboarding", "filesrepo") for path in (ROOT / package).rglob("*.py")]
    recorded = {
        keyword.arg: path.name
        for path in sources
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("trail.record", "trail.event", "reveal")
        for keyword in node.keywords
        if keyword.arg not in (None, "tenant", "target")
    }

    assert "outcome" in recorded
    assert {name: file for name, file in recorded.items() if name not in details.DETAILS} == {}
