import io

import pytest
from django.core.management import CommandError, call_command

from onboarding.platform_check import checking
from onboarding.platform_check.points import POINTS
from onboarding.platform_check.recording import shape_of
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.core.messages import render_message
from portal.sandbox.control import ALWAYS
from portal.upstream import findings
from portal.upstream.models import Finding
from tests.support.work import drain, onboard, reload

pytestmark = [pytest.mark.django_db, pytest.mark.database]
OWN = {"DB_HOST": "erp.interno", "DB_USER": "leitor", "DB_PASSWORD": ""}


@pytest.fixture
def tenant(sandbox):
    tenant = onboard("Cobaia Ltda", "teste-1", template=12, domain="bi.example", variables=OWN)
    sandbox.add_file(tenant.platform_id, "balanço.pdf", b"kept")
    return tenant


def check(*arguments):
    output = io.StringIO()
    call_command("check_platform", "teste-1", *arguments, stdout=output, stderr=io.StringIO())
    return output.getvalue()


def results():
    return dict(Finding.objects.values_list("point", "result"))


def test_without_yes_it_only_says_what_it_would_do(sandbox, tenant):
    calls = len(sandbox.calls())

    assert "Cobaia Ltda" in check()
    assert (len(sandbox.calls()), results()) == (calls, {})


def test_a_person_without_the_permission_is_refused(tenant, django_user_model):
    with pytest.raises(ServiceError) as refusal:
        checking.request_check(tenant, Actor("browser", django_user_model.objects.create(username="ana")))

    assert (refusal.value.code, checking.latest()) == ("permission_denied", None)


def test_it_settles_every_point_and_leaves_the_tenant_as_it_was(sandbox, tenant):
    before = sandbox.tenants(), sandbox.files(tenant.platform_id)

    check("--yes")

    assert results() == dict.fromkeys(POINTS, "yes") | {"list_paged": "no", "put_merges": "no"}
    assert (sandbox.tenants(), sandbox.files(tenant.platform_id)) == before
    assert len(sandbox.calls("POST /tenants")) == 1 and not findings.put_merges()


@pytest.mark.parametrize(
    ("options", "point", "result"),
    [
        ({"list_paged": True}, "list_paged", "yes"),
        ({"list_tokens": False}, "lists_token", "no"),
        ({"reports_creation_time": False}, "lists_creation_time", "no"),
        ({"patch_toggles": True}, "patch_sets", "no"),
        ({"presign_duplicates_names": False}, "presign_makes_new_file", "no"),
        ({"list_variables": False}, "put_merges", None),
    ],
)
def test_another_reading_of_the_platform_gives_another_finding(sandbox, tenant, options, point, result):
    sandbox.configure(**options)

    check("--yes")

    assert results().get(point) == result
    assert [file.file_name for file in sandbox.files(tenant.platform_id)] == ["balanço.pdf"]


def test_where_changes_merge_it_says_so_empties_its_variables_and_can_run_again(sandbox, tenant):
    sandbox.configure(put_replaces=False)

    check("--yes"), check("--yes")

    [theirs] = sandbox.tenants()
    assert findings.put_merges()
    assert {key: value for key, value in theirs.variables.items() if value or key in OWN} == OWN
    assert (theirs.secret_keys, theirs.overrides) == ([], {})
    assert any("Delete them in HEC" in render_message(step) for _at, step in checking.latest().steps())


def test_keeping_plain_variables_alone_is_not_merging(sandbox, tenant):
    sandbox.configure(put_replaces=False)
    check("--yes")
    reads = [call.route for call in sandbox.calls() if call.route.endswith(" /tenants")]
    before_second_put = reads[: [index for index, route in enumerate(reads) if route == "PUT /tenants"][1]]
    lost = {"data.0.development_variables.*.agent_overrides": []}
    sandbox.fault("GET /tenants", "edit", after=before_second_put.count("GET /tenants"), edits=lost)

    check("--yes")

    assert results()["put_merges"] == "no"


@pytest.mark.parametrize("known_to_the_portal", [True, False])
def test_a_tenant_with_secrets_is_refused_untouched(sandbox, known_to_the_portal):
    tenant = onboard(external_id="teste-1", variables={"API_KEY": "s3cret"} if known_to_the_portal else {})
    sandbox.edit_tenant(tenant.platform_id, variables=[{"key": "API_KEY", "value": "s3cret", "is_secret": True}])

    with pytest.raises(CommandError, match=r"holds secrets \(API_KEY\)"):
        check("--yes")
    assert {call.route for call in sandbox.calls()} <= {"POST /tenants", "GET /tenants"}


@pytest.mark.parametrize("route", ["PUT /tenants", "POST /tenant/files/confirm", "PATCH /tenant/files/:id"])
@pytest.mark.parametrize("kind", ["drop_after", "rate_limit"])
def test_it_cleans_up_when_an_answer_is_lost(sandbox, tenant, route, kind):
    before = sandbox.tenants(), sandbox.files(tenant.platform_id)
    sandbox.fault(route, kind, after=1)

    job = checking.request_check(tenant, Actor.system())
    drain()

    assert (reload(job).error, findings.put_merges()) == (None, False)
    assert (sandbox.tenants(), sandbox.files(tenant.platform_id)) == before


def test_a_file_that_cannot_be_deleted_is_named_and_the_variables_still_go(sandbox, tenant, admin_client):
    before = sandbox.tenants()
    sandbox.fault("DELETE /tenant/files/:id", "answer_before", status=403, body={"message": "Não"}, times=ALWAYS)

    with pytest.raises(CommandError, match="may have left") as stopped:
        check("--yes")

    [left] = {file.file_name for file in sandbox.files(tenant.platform_id)} - {"balanço.pdf"}
    assert left in str(stopped.value) and left in admin_client.get("/admin/status/platform-check/").text
    assert sandbox.tenants() == before


def test_variables_that_can_no_longer_be_read_are_not_taken_for_removed(sandbox, tenant):
    sandbox.fault("GET /tenants", "edit", after=3, times=ALWAYS, remove=["data.*.development_variables"])

    job = checking.request_check(tenant, Actor.system())
    drain()

    assert "HORUS_PORTAL_CHECK_PLAIN" in sandbox.tenants()[0].variables
    assert ("HORUS_PORTAL_CHECK_" in checking.describe_leftovers(reload(job)), results()) == (True, {})


def test_the_report_has_shapes_and_no_values(sandbox, tenant):
    report = check("--yes")

    [theirs], [file] = sandbox.tenants(), sandbox.files(tenant.platform_id)
    assert "data[].development_variables[].key: text" in report and "POST /tenant/files/:id/sign" in report
    values = [theirs.nome, "teste-1", "bi.example", "erp.interno", "DB_HOST", tenant.token, file.id, "balanço", "http"]
    assert [value for value in values if value in report] == []


def test_keys_that_are_data_stay_out_of_a_shape():
    answer = {"data": {"development_variables": {"senha": "x"}, "1042": [1, None], "Padaria Sol": {}}}

    assert shape_of(answer) == {
        "data.development_variables.*: text",
        "data.*[]: integer",
        "data.*[]: null",
        "data.*: empty object",
    }


def test_the_page_names_the_tenant_before_it_runs(sandbox, tenant, admin_client):
    url = "/admin/status/platform-check/"
    assert "No finished tenant" in admin_client.post(f"{url}run/", {"external_id": "nobody"}).text
    assert "changes “Cobaia Ltda”" in admin_client.post(f"{url}run/", {"external_id": "teste-1"}).text
    assert checking.latest() is None

    admin_client.post(f"{url}run/", {"external_id": "teste-1", "shown": tenant.pk})
    drain()

    assert "Not tried" not in admin_client.get(url).text
    assert "unlike what the portal assumes" not in admin_client.get(url).text
    Finding.objects.filter(point="link_opens").update(result="no")
    assert "unlike what the portal assumes" in admin_client.get(url).text
    assert admin_client.get(f"{url}report/").text == checking.report()
