"""An oddity in an answer costs that field or that record, and never a file."""

import random
from contextlib import suppress
from hashlib import sha256
from urllib.parse import unquote, urlsplit

import pytest
import requests

from filesrepo import deletion
from filesrepo.mirror import refreshing
from filesrepo.models import File, TenantFileStats, Upload
from filesrepo.uploads import spool
from filesrepo.uploads.receiving import Choice
from portal import horusbi
from portal.core.messages import render_message
from portal.horusbi.files import Files, UnreadableAnswer
from portal.sandbox.control import ALWAYS
from portal.sandbox.routes import TENANT_ROUTES
from tests.support.work import drain, reload

pytestmark = pytest.mark.database
LIST, GET, CONFIRM = "GET /tenant/files", "GET /tenant/files/:id", "POST /tenant/files/confirm"
FORM = "POST /tenant/files/upload"


@pytest.fixture
def odd_file(sandbox, tenant):
    """The oldest of two files, and a function that spoils its record in every answer from then on."""
    file = sandbox.add_file(tenant.platform_id, "odd.csv", b"odd")
    sandbox.add_file(tenant.platform_id, "plain.csv")

    def spoil(**fields):
        sandbox.fault(LIST, "edit", times=ALWAYS, edits={f"data.rows.1.{key}": fields[key] for key in fields})
        sandbox.fault(GET, "edit", times=ALWAYS, match=file.id, edits={f"data.{key}": fields[key] for key in fields})

    return file, spoil


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(
    ("field", "value", "ours"),
    [
        *[("file_name", value, "name") for value in (None, "a\0b", "\ud800", "x" * 3000)],
        ("origin", None, "origin"),
        ("criado_em", "2026-06-26T14:30:00", "created_at"),
        ("criado_em", "0001-01-01T00:00:00+05:00", "created_at"),
        ("file_size", 10**30, "size"),
        ("uploader", {}, "uploader"),
    ],
)
def test_an_odd_field_costs_only_itself(tenant, odd_file, offer, spooled, known, field, value, ours):
    file, spoil = odd_file
    if known:
        refreshing.refresh(tenant)
    spoil(**{field: value})
    refreshing.refresh(tenant)
    row = File.objects.get(platform_id=file.id)
    assert (row.name, row.unreadable, row.replaced_at, File.objects.count()) == ("odd.csv", [ours], None, 2)

    assert offer("odd.csv", 1).upload is None
    upload = spooled("new.csv", b"new")
    drain()
    assert reload(upload).state == "done"


@pytest.mark.parametrize("known", [True, False])
def test_a_record_with_an_odd_id_is_noted_keeps_its_name_and_is_not_taken_for_deleted(
    sandbox, tenant, odd_file, offer, spooled, known
):
    if known:
        refreshing.refresh(tenant)
    odd_file[1](id="9" * 300)
    refreshing.refresh(tenant)
    assert (TenantFileStats.objects.get().unreadable, File.objects.count()) == (["odd.csv"], 1 + known)
    assert offer("odd.csv", 1).upload is None
    upload = spooled("new.csv", b"new")
    drain()
    assert reload(upload).state == "done"

    sandbox.clear_faults()
    refreshing.refresh(tenant)
    assert (TenantFileStats.objects.get().unreadable, File.objects.count()) == ([], 3)


def test_a_name_taken_by_an_unreadable_record_while_queued_asks(sandbox, tenant, spooled, on_platform, offer):
    upload = spooled("a.csv", b"ours")
    theirs = sandbox.add_file(tenant.platform_id, "a.csv", b"theirs")
    sandbox.fault(LIST, "edit", times=ALWAYS, edits={"data.rows.0.id": None})
    drain()
    assert (reload(upload).state, on_platform()) == ("clashed", {"a.csv": theirs.sha256})
    assert "cannot be read" in render_message(offer("a.csv", 1, Choice.REPLACE).conflict.obstacle(1))


def test_an_unreadable_visibility_is_never_taken_for_private(tenant, odd_file, offer):
    refreshing.refresh(tenant)
    odd_file[1](public=None)
    refreshing.refresh(tenant)
    assert (File.objects.get(public=True).unreadable, TenantFileStats.objects.get().public_count) == (["public"], 1)
    assert "does not say whether it is public" in render_message(offer("odd.csv", 1).conflict.warnings()[0])


@pytest.mark.parametrize("total", [None, "many", -1])
def test_a_listing_with_no_readable_total_is_read_to_its_end(sandbox, tenant, total):
    sandbox.add_files(tenant.platform_id, 450)
    sandbox.fault(LIST, "edit", times=ALWAYS, edits={"data.total": total})
    refreshing.refresh(tenant)
    assert File.objects.count() == 450


@pytest.mark.parametrize("rows", [[], [None]])
def test_a_page_that_hides_a_name_is_read_again(sandbox, tenant, offer, rows):
    sandbox.add_file(tenant.platform_id, "a.csv")
    sandbox.fault(LIST, "edit", edits={"data.rows": rows})
    assert offer("a.csv", 1).upload is None


@pytest.mark.parametrize("size", [None, -1.5, "big", 102])
@pytest.mark.parametrize("replacing", [False, True])
def test_one_odd_size_is_not_taken_for_a_corrupt_upload(sandbox, tenant, spooled, size, replacing):
    if replacing:
        sandbox.add_file(tenant.platform_id, "a.csv", b"old")
    upload = spooled("a.csv", b"whole", Choice.REPLACE)
    sandbox.fault(GET if replacing else CONFIRM, "edit", after=int(replacing), edits={"data.file_size": size})
    drain()
    [file] = sandbox.files(tenant.platform_id, everything=True)
    assert (reload(upload).state, file.sha256, File.objects.get().size) == ("done", sha256(b"whole").hexdigest(), 5)


@pytest.mark.parametrize(("route", "choice"), [(CONFIRM, Choice.KEEP_BOTH), (FORM, Choice.REPLACE)])
def test_an_answer_about_another_file_is_not_taken_for_this_ones(sandbox, tenant, spooled, route, choice):
    other = sandbox.add_file(tenant.platform_id, "other.csv", b"other")
    sandbox.add_file(tenant.platform_id, "a.csv", b"old")
    upload = spooled("a.csv", b"whole", choice)
    sandbox.fault(route, "edit", edits={"data.id": other.id})
    drain()
    assert (reload(upload).file.name, File.objects.get(platform_id=other.id).uploaded_by) == (upload.name, "")

    sandbox.fault(GET, "edit", edits={"data.id": other.id})
    with pytest.raises(UnreadableAnswer):
        Files(tenant.api()).get(reload(upload).file.platform_id)


def test_a_file_that_cannot_be_checked_is_kept_and_the_others_are_deleted(tenant, odd_file, on_platform, operator):
    refreshing.refresh(tenant)
    deletion.request(list(File.objects.all()), operator)
    odd_file[1](file_size="big")
    drain()
    assert list(on_platform()) == ["odd.csv"]
    assert "file_size" in render_message(File.objects.get().problem)


def test_a_success_needs_no_data(sandbox, tenant, operator, on_platform):
    file = sandbox.add_file(tenant.platform_id, "a.csv")
    for method in ("PATCH", "DELETE"):
        sandbox.fault(f"{method} /tenant/files/:id", "answer_after", body={"status": "success"})
    Files(tenant.api()).set_public(file.id, True)
    refreshing.refresh(tenant)
    deletion.request(list(File.objects.filter(public=True)), operator)
    drain()
    assert (on_platform(), len(sandbox.calls("DELETE /tenant/files/:id"))) == ({}, 1)


@pytest.mark.parametrize("name", ["nota #3.pdf", "e agora?.pdf", "100% ação.pdf", "a?token=b"])
def test_an_address_with_an_unencoded_name_still_leads_to_the_file(sandbox, tenant, name):
    file, files = sandbox.add_file(tenant.platform_id, name, b"content"), Files(tenant.api())
    assert files.sign(file.id, 60).startswith(f"{file.url}?token=")
    sandbox.configure(encode_file_urls=False)

    assert requests.get(files.sign(file.id, 60)).content == b"content"
    assert unquote(urlsplit(files.get(file.id).url).path) == f"/f/{file.id}/{name}"


def until_answered(call):
    for _ in range(50):
        with suppress(horusbi.UnknownOutcome):
            return call()
    raise AssertionError("No readable answer came")


@pytest.mark.parametrize("seed", range(8))
def test_randomly_odd_answers_lose_duplicate_and_overwrite_nothing(sandbox, tenant, drop, on_platform, operator, seed):
    dice, theirs = random.Random(seed), tenant.platform_id
    for name in ("replaced-1", "replaced-2", "kept", "deleted"):
        sandbox.add_file(theirs, name, dice.randbytes(9))
    refreshing.refresh(tenant)
    deletion.request(list(File.objects.filter(name="deleted")), operator)

    def contents(*names):
        return {name: dice.randbytes(dice.randrange(10, 2000)) for name in names}

    replacements, new = contents("replaced-1", "replaced-2"), contents("kept", "raced", *"abcdef")
    dropped = drop(replacements, choice=Choice.REPLACE)
    sandbox.chaos(seed, {route: {"odd": 0.4} for route in TENANT_ROUTES})
    dropped += until_answered(lambda: drop(new, threads=3, choice=Choice.KEEP_BOTH))
    sandbox.add_file(theirs, "raced", b"theirs")
    expected = {name: digest for name, digest in on_platform().items() if name != "deleted"}
    drain()
    until_answered(lambda: refreshing.refresh(tenant))

    for upload, content in zip(map(reload, dropped), [*replacements.values(), *new.values()], strict=True):
        if upload.state == "done":
            expected[upload.name] = sha256(content).hexdigest()
        else:
            assert (upload.state, spool.path(upload).read_bytes()) == ("clashed", content)
    assert on_platform() == expected
    assert [each.name for each in Upload.objects.exclude(state="done")] == ["raced"]
    assert sum(call.fault == "odd" for call in sandbox.calls()) > 5

    sandbox.chaos(seed, {})
    refreshing.refresh(tenant)
    listed = {(file.id, file.file_name, file.file_size, file.public) for file in sandbox.files(theirs)}
    assert set(File.objects.values_list("platform_id", "name", "size", "public")) == listed
