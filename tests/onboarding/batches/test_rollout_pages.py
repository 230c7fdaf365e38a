import re
from datetime import UTC, datetime, timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse
from django.utils import timezone

from onboarding.batches.models import Batch
from onboarding.batches.rollouts import previews
from onboarding.models import State, Tenant
from onboarding.services import variables
from portal.jobs.models import Job
from portal.jobs.runner import run_job
from tests.onboarding.batches.rollouts import adopt, finish, loads, preview, stages
from tests.onboarding.batches.sheets import as_csv
from tests.support.work import drain, reload

pytestmark = [pytest.mark.django_db, pytest.mark.database]
SELECT = reverse("batches:select")


def form_of(client, action, query="", **chosen):
    return f"{client.post(SELECT + query, chosen or {'all': ''}).url}{action}/"


def test_all_that_match_takes_every_page_of_the_search_and_nobody_who_comes_later(admin_client):
    names = [f"{'loja' if n % 10 else 'posto'} {n}" for n in range(1200)]
    Tenant.objects.bulk_create(Tenant(name=name, search_text=name, state=State.ADOPTED) for name in names)

    page = admin_client.post(form_of(admin_client, "tags", "?q=loja&p=2"), {"add_tags": "a"}, follow=True)
    Tenant.objects.create(name="loja nova", search_text="loja nova", state=State.ADOPTED)

    assert "Roll out to 1,080 tenants" in page.text
    assert sorted(Batch.objects.get().rows.values_list("name", flat=True)) == sorted(n for n in names if "loja" in n)
    assert "Change the tags" not in admin_client.get(reverse("admin:batches_batch_changelist")).text


@pytest.mark.parametrize("chosen", [{"other": ""}, {"_selected_action": ["x", "9" * 30, "404"]}])
def test_choosing_nobody_leads_back_to_the_search(admin_client, chosen):
    page = admin_client.post(f"{SELECT}?q=loja", chosen, follow=True)

    assert "No tenant was chosen" in page.text
    assert page.redirect_chain[-1][0].endswith("/tenant/?q=loja")


def test_a_rollout_is_confirmed_once_for_a_time_in_the_portals_zone(admin_client, sandbox, settings):
    settings.TIME_ZONE, day = "America/Sao_Paulo", timezone.now().date() + timedelta(days=2)
    tenants = adopt(sandbox, 3)
    admin_client.post(form_of(admin_client, "load", ticked_or_all="", _selected_action=[tenants[0].pk, tenants[2].pk]))
    batch = Batch.objects.get()
    confirm = reverse("batches:confirm", args=[batch.pk])

    assert "next 30 days" in admin_client.post(confirm, {"max_failures": 3, "starts_at": "2020-01-01T22:00"}).text
    admin_client.post(confirm, {"max_failures": 5, "starts_at": f"{day}T19:00"})
    admin_client.post(confirm, {"max_failures": 1})
    admin_client.post(reverse("batches:discard", args=[batch.pk]))
    drain()
    batch = reload(batch)
    assert (batch.max_failures, batch.starts_at) == (5, datetime(day.year, day.month, day.day, 22, tzinfo=UTC))
    assert (loads(sandbox), "In the rollout" in admin_client.get(tenants[0].get_absolute_url()).text) == ([0] * 3, True)

    assert f'value="{day}T19:00"' in admin_client.get(reverse("batches:schedule", args=[batch.pk])).text
    admin_client.post(reverse("batches:schedule", args=[batch.pk]), {"max_failures": 2})
    drain()
    assert loads(sandbox) == [1, 0, 1]


def test_no_page_sends_a_secret_back(admin_client, sandbox):
    adopt(sandbox, 2)
    url, sheet_url = form_of(admin_client, "variable"), form_of(admin_client, "variables")
    bad_sheet = SimpleUploadedFile("a.csv", as_csv([["external_id", "secret:A"], ["nobody", "marker"]]))

    refused = admin_client.post(url, {"key": "A B", "value": "marker", "secret": "on"}).text
    refused_sheet = admin_client.post(sheet_url, {"sheet": bad_sheet}).text
    waiting = admin_client.post(url, {"key": "A", "value": "marker\r\nend", "secret": "on"}, follow=True).text
    drain()
    shown = admin_client.get(Batch.objects.get().get_absolute_url()).text

    assert ("no spaces or braces" in refused, "Row 2: external_id: No tenant" in refused_sheet) == (True, True)
    assert ("Reading the tenants" in waiting, "A: — → ••••••" in shown) == (True, True)
    assert "marker" not in refused + refused_sheet + waiting + shown
    assert Batch.objects.get().rows.first().secret["values"][0]["value"] == "marker\nend"


def test_the_page_and_the_export_keep_failed_and_unknown_apart(admin_client, sandbox, operator, settings):
    settings.CREATE_CONCURRENCY = 1
    tenants = adopt(sandbox, 3)
    sandbox.fault("POST /tenant/etl-schedules/run", "drop_after", tenant_id=int(tenants[1].platform_id))
    sandbox.fault("POST /tenant/etl-schedules/run", "error_before", status=400, tenant_id=int(tenants[2].platform_id))
    batch = finish(preview("load", tenants, operator), operator)

    page = admin_client.get(batch.get_absolute_url()).text
    export = admin_client.get(reverse("batches:results_csv", args=[batch.pk]), {"show": "unsettled"}).getvalue()

    assert "1 of 3 done" in page
    assert re.findall(r'id="(failed|unsettled|repeat)"', page) == ["repeat", "failed", "unsettled"]
    header, row = (line.split(";") for line in export.decode().replace('"', "").splitlines())
    assert (header[1], row[1], "Cliente 1" in row) == ("Result", "Outcome unknown", True)
    admin_client.post(reverse("batches:repeat", args=[batch.pk]))
    drain()
    assert stages(batch) == ["done", "done", "failed"]


def test_the_owner_form_begins_with_the_person_and_not_with_nobody(admin_client, sandbox):
    adopt(sandbox, 1)

    assert re.search(r'<option value="admin" selected', admin_client.get(form_of(admin_client, "owner")).text)


def test_a_rollout_that_only_waits_says_why_instead_of_how_long(admin_client, sandbox, operator):
    tenants = adopt(sandbox, 2)
    batch = preview("load", tenants, operator)
    variables.request_read(tenants[0], operator)
    previews.confirm(batch, operator, trial=False)
    for _ in range(2):
        run_job(Job.objects.active().filter(queue="batches").get().pk)
    assert re.search("About .* left", admin_client.get(batch.get_absolute_url()).text)

    run_job(Job.objects.active().filter(queue="batches").get().pk)

    page = admin_client.get(batch.get_absolute_url()).text
    assert ("Another job is working on this tenant" in page, re.search("About .* left", page)) == (True, None)
