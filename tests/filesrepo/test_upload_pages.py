"""What the pages say about uploads that wait, stop or lose their sender, and what can be done to many at once."""

import io
import re

import pytest
from django.contrib.auth.models import Permission, User
from django.utils.html import strip_tags

from filesrepo import deletion, visibility
from filesrepo.mirror import refreshing
from filesrepo.models import File, Upload, UploadState, files_url
from filesrepo.uploads import actions, receiving
from onboarding.models import Tenant
from portal.jobs.models import Job
from portal.jobs.runner import run_job
from tests.filesrepo.test_pages import EXPOSURE, FILES, UPLOADS, hidden_fields, url
from tests.support.work import drain, reload

pytestmark = pytest.mark.database
PRESIGN = "POST /tenant/files/presign"


@pytest.fixture
def failed(sandbox, spooled):
    def make(*names):
        sandbox.fault(PRESIGN, "unauthorized", times=len(names))
        made = [spooled(name, b"x") for name in names]
        drain()
        sandbox.clear_faults()
        assert {reload(upload).state for upload in made} == {UploadState.FAILED}
        return made

    return make


@pytest.fixture
def summary_line(admin_client, tenant):
    def read():
        found = re.search(
            r'id="upload-set".*?<p role="status">(.*?)</p>', admin_client.get(files_url(tenant.pk)).text, re.S
        )
        return found and " ".join(strip_tags(found[1]).split())

    return read


def states():
    return dict(Upload.objects.values_list("name", "state"))


def test_the_worklist_shows_stopped_uploads_to_those_who_may_see_files(admin_client, client, failed):
    assert "stopped-uploads" not in admin_client.get("/admin/").text
    failed("a.csv", "b.csv")
    text = admin_client.get("/admin/").text
    assert "a.csv" in text and "Retry all that failed (2)" in text and "for a day" not in text

    client.force_login(viewer := User.objects.create_user("viewer", is_staff=True))
    viewer.user_permissions.add(Permission.objects.get(codename="view_tenant"))
    assert "a.csv" not in client.get("/admin/").text
    viewer.user_permissions.add(Permission.objects.get(codename="view_file"))
    text = client.get("/admin/").text
    assert "a.csv" in text and "Retry all" not in text


def test_a_tenant_with_stopped_uploads_is_not_said_to_need_nothing(admin_client, tenant, failed):
    Tenant.objects.update(state="provisioned")
    assert "Nothing more is needed" in admin_client.get(tenant.get_absolute_url()).text

    failed("a.csv", "b.csv")

    text = admin_client.get(tenant.get_absolute_url()).text
    assert "Nothing more is needed" not in text and text.index("See all (2)") < text.index('id="comparison"')


def test_retry_all_takes_every_page_of_the_search_and_nothing_else(admin_client, failed, on_platform):
    wanted = [f"vendas-{number}.csv" for number in range(55)]
    failed("estoque.csv", *wanted)
    assert "Retry all that failed (55)" in admin_client.get(UPLOADS, {"q": "vendas"}).text
    answer = admin_client.post(f"{url('retry_all')}?q=vendas")
    drain()
    assert answer.url == f"{UPLOADS}?q=vendas"
    assert set(on_platform()) == set(wanted)


def test_discard_all_takes_only_what_its_confirmation_counted(admin_client, failed, spooled, operator):
    _counted, retried = failed("counted.csv", "retried.csv")
    asked = admin_client.get(url("cancel_all"))
    assert "Discard 2 uploads" in asked.text
    failed("later.csv")
    actions.retry(retried, operator)
    spooled("new.csv", b"x")

    answer = admin_client.post(url("cancel_all"), hidden_fields(asked), follow=True)
    assert "1 upload was discarded" in answer.text
    assert states() == {
        "counted.csv": "cancelled",
        "retried.csv": "sending",
        "later.csv": "failed",
        "new.csv": "sending",
    }


def test_work_that_waits_for_the_platform_says_so(admin_client, sandbox, tenant, spooled, operator):
    for name in ("old.csv", "open.csv"):
        sandbox.add_file(tenant.platform_id, name)
    refreshing.refresh(tenant)
    old, opened = File.objects.order_by("name")
    upload = spooled("new.csv", b"x")
    text = admin_client.get(UPLOADS).text
    assert ">Queued</span>" in text and "<progress" not in text

    deletion.request([old], operator)
    visibility.request(opened, True, operator)
    refreshing.request(tenant, operator)
    refreshing.request_all(operator)
    sandbox.outage()
    for job in Job.objects.active().order_by("-pk"):
        run_job(job.pk)

    waiting = {row.get_absolute_url(): 1 for row in (upload, old, opened)}
    waiting |= {UPLOADS: 1, EXPOSURE: 2, FILES: 3, files_url(tenant.pk): 4, tenant.get_absolute_url(): 4}
    for address, count in waiting.items():
        assert admin_client.get(address).text.count(">Waiting for the platform</span>") == count, address


def test_a_set_has_one_line_that_knows_when_its_page_has_gone(admin_client, offer, operator, summary_line, clock):
    def report(page, held):
        assert (
            admin_client.post(url("report_page"), {"page": page, "held": held}, "application/json").status_code == 204
        )

    assert summary_line() is None
    first, partial, *rest = (offer(f"{number}.csv", 2, set_key="d1").upload for number in range(5))
    unsent = [upload.pk for upload in (partial, *rest)]
    receiving.receive(first, 0, io.BytesIO(b"xx").read, operator)
    receiving.queue_received([first], operator)
    receiving.receive(partial, 0, io.BytesIO(b"x").read, operator)
    drain()
    sending = "1 of 5 stored; 4 are still in your browser: keep its page open"
    left = "1 of 5 stored; 4 were never sent: choose them again"

    report("a", unsent)
    assert summary_line() == sending and "<progress" in admin_client.get(UPLOADS).text
    report("a", None)
    report("a", unsent)
    assert summary_line() == left and "<progress" not in admin_client.get(UPLOADS).text

    # On a slow link, files wait their turn for long. A browser that crashes just falls silent.
    clock.advance(600)
    report("b", unsent)
    assert summary_line() == sending
    clock.advance(20)
    assert summary_line() == left

    for upload in (partial, *rest):
        actions.cancel(upload, operator)
    assert summary_line().startswith("1 of 5 stored; 4 were cancelled")
    assert admin_client.post(url("report_page"), {"held": "x"}, "application/json").status_code == 400


def test_a_cancelled_upload_keeps_its_place(admin_client, tenant, offer):
    def shown():
        return [int(pk) for pk in re.findall(r'id="upload-(\d+)"', admin_client.get(url("status", tenant.pk)).text)]

    ids = [offer(f"{number}.csv", 5).upload.pk for number in range(10)]
    assert shown() == ids[:8]
    admin_client.post(url("cancel", ids[0]))
    assert shown() == ids[:9]


def test_failed_uploads_stand_above_stored_ones(admin_client, tenant, spooled, failed):
    spooled("earlier.csv", b"x")
    drain()
    failed("later.csv")
    assert re.findall(r'data-state="(\w+)"', admin_client.get(url("status", tenant.pk)).text) == ["failed", "done"]
