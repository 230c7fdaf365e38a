"""The mirror, and finding names that are in use."""

import threading
import unicodedata
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.utils import timezone
from hypothesis import given, settings
from hypothesis import strategies as st

from filesrepo import links
from filesrepo.mirror import listing, records, refreshing
from filesrepo.models import File, TenantFileStats, Upload
from filesrepo.uploads import names, receiving, spool
from filesrepo.uploads.receiving import Choice, UploadRequest
from portal import horusbi
from portal.core.errors import ServiceError
from portal.core.messages import render_message
from portal.horusbi import storage
from portal.horusbi.files import MAX_FILE_BYTES, MAX_REPLACEMENT_BYTES, Files
from portal.jobs.models import Job
from tests.support.servers import wait_for
from tests.support.work import drain

pytestmark = pytest.mark.database
LIST, GET = "GET /tenant/files", "GET /tenant/files/:id"


def mirrored():
    ids = set(File.objects.values_list("platform_id", flat=True))
    assert TenantFileStats.objects.get().file_count == len(ids)
    return ids


@pytest.mark.parametrize("known_before", [False, True])
def test_a_listing_that_changes_between_pages_loses_no_file(sandbox, tenant, known_before):
    sandbox.add_files(tenant.platform_id, 700)
    if known_before:
        refreshing.refresh(tenant)
    files, calls = sandbox.files(tenant.platform_id), len(sandbox.calls(LIST))
    sandbox.fault(LIST, "delay", after=1, seconds=0.6)

    def meddle():
        wait_for(lambda: len(sandbox.calls(LIST)) > calls + 1)
        for file in files[-12:]:
            sandbox.remove_file(file.id)
        sandbox.add_file(tenant.platform_id, "new.csv")

    meddler = threading.Thread(target=meddle)
    meddler.start()
    refreshing.refresh(tenant)
    meddler.join()
    assert mirrored() >= {file.id for file in files[:-12]}

    refreshing.refresh(tenant)
    assert mirrored() == {file.id for file in sandbox.files(tenant.platform_id)}


def test_a_file_goes_only_on_the_platforms_own_404(sandbox, tenant):
    file = sandbox.add_file(tenant.platform_id, "a.csv")
    refreshing.refresh(tenant)
    sandbox.remove_file(file.id)
    sandbox.fault(GET, "html", status=404)
    with pytest.raises(horusbi.UnknownOutcome):
        refreshing.refresh(tenant)
    assert mirrored() == {file.id}
    assert "HTTP 404" in render_message(TenantFileStats.objects.get().problem)

    refreshing.refresh(tenant)
    assert (mirrored(), TenantFileStats.objects.get().problem) == (set(), None)


def test_an_older_listing_neither_overwrites_nor_revives(sandbox, tenant):
    deleted, published = (sandbox.add_file(tenant.platform_id, name) for name in "ab")
    files, began = Files(tenant.api()), timezone.now()
    old = files.page().rows
    files.set_public(published.id, True)
    files.delete(deleted.id)
    for file in (deleted, published):
        records.reread(files, tenant, file.id)
    records.update_from_listings([records.Answer(tenant.pk, {each.id: each for each in old}, began)])
    assert list(File.objects.values_list("name", "public")) == [("b", True)]


def test_a_name_made_a_moment_ago_is_found_in_one_call(sandbox, tenant, offer):
    sandbox.add_files(tenant.platform_id, 900)
    refreshing.refresh(tenant)
    sandbox.add_file(tenant.platform_id, "new.csv")
    before = len(sandbox.calls())
    offered = offer("new.csv", 5)
    assert (offered.upload, len(offered.conflict.files), len(sandbox.calls()) - before) == (None, 1, 1)


def test_a_name_confirmed_just_now_is_found_however_far_down_it_is_listed(sandbox, tenant, offer):
    files = Files(tenant.api())
    reservation = files.presign("slow.csv", "text/csv")
    storage.put(reservation.url, "text/csv", storage.Content(1, [b"x"]))
    sandbox.add_files(tenant.platform_id, 450)
    refreshing.refresh(tenant)
    files.confirm(reservation.id, "text/csv")
    assert offer("slow.csv", 5).upload is None


def test_a_name_freed_a_moment_ago_is_free(sandbox, tenant, offer):
    file = sandbox.add_file(tenant.platform_id, "a.csv")
    refreshing.refresh(tenant)
    sandbox.remove_file(file.id)
    assert offer("a.csv", 5).upload.name == "a.csv"


def test_uploads_queued_together_share_one_listing(sandbox, tenant):
    since = timezone.now()
    for _ in range(3):
        listing.read_new_names(Files(tenant.api()), tenant, since, lambda: None)
    assert len(sandbox.calls(LIST)) == 1


def test_keeping_both_finds_the_next_free_name(sandbox, tenant, offer):
    for name in ("a.tar.gz", "a (2).tar.gz"):
        sandbox.add_file(tenant.platform_id, name)
    assert [offer("a.tar.gz", 5, Choice.KEEP_BOTH).upload.name for _ in range(2)] == ["a (3).tar.gz", "a (4).tar.gz"]


def test_replacing_warns_first_and_is_refused_where_it_is_unsafe(sandbox, tenant, offer, operator):
    sandbox.add_file(tenant.platform_id, "export.csv", origin="dw")
    for _ in range(2):
        sandbox.add_file(tenant.platform_id, "twice.csv")
    refreshing.refresh(tenant)
    links.sign(File.objects.get(name="export.csv"), 60, "", operator)
    warnings = " ".join(map(render_message, offer("export.csv", 5).conflict.warnings()))
    assert all(word in warnings for word in ("It is public", "live links (1)", "The platform made it"))

    assert offer("twice.csv", 5, Choice.REPLACE).upload is None
    assert offer("export.csv", MAX_REPLACEMENT_BYTES + 1, Choice.REPLACE).upload is None
    assert offer("export.csv", 5, Choice.REPLACE, target="another file").upload is None
    assert offer("export.csv", 5, Choice.REPLACE).upload.replaces
    assert offer("export.csv", 5, Choice.REPLACE).upload is None


def test_only_the_same_version_of_a_file_resumes(offer):
    first = offer("a.csv", 5, version="monday").upload
    assert offer("a.csv", 5, version="monday").upload == first
    assert offer("a.csv", 5, version="tuesday").upload is None


def test_the_spool_never_promises_more_than_its_disk_has(tenant, operator):
    offers = [
        UploadRequest(f"{number}.bin", MAX_FILE_BYTES) for number in range(spool.free_space() // MAX_FILE_BYTES + 2)
    ]
    receiving.create_uploads(tenant, offers[:1], operator)
    receiving.create_uploads(tenant, offers[1:], operator)
    assert "has room for only" in str(offers[-1].error)
    assert Upload.objects.count() < len(offers)


def test_one_job_refreshes_every_tenant_and_sync_needs_no_worker(sandbox, tenant, operator, capsys):
    for number in range(3):
        sandbox.add_file(sandbox.add_tenant(f"T{number}", str(number)).id, "a.csv")
    call_command("sync")
    assert File.objects.count() == 3
    assert "refreshed: 4" in capsys.readouterr().out

    TenantFileStats.objects.update(tried_at=timezone.now() - timedelta(hours=1))
    sandbox.fault(LIST, "error_before")
    refreshing.request_all(operator)
    drain()
    assert Job.objects.filter(kind__startswith="refresh").count() == 1
    assert (len(sandbox.calls(LIST)), TenantFileStats.objects.filter(problem__isnull=False).count()) == (8, 1)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.text(max_size=40) | st.text("a.é\u0301 ", min_size=245, max_size=260), st.integers(2, 10**6))
def test_a_name_is_refused_or_only_composed_and_its_variants_are_valid(typed, number):
    try:
        name = names.clean(typed)
    except ServiceError:
        assert not typed.strip(". ") or not typed.isprintable() or "/" in typed or len(typed) > names.MAX_LENGTH
        return
    assert name == unicodedata.normalize("NFC", typed)
    variant = names.numbered(name, number)
    assert names.clean(variant) == variant != names.numbered(name, number + 1)
    assert variant.endswith(f" ({number}){names.extension(name)}")
