import pytest

from portal.sandbox.catalogue import SHARED_AGENT_TOKEN
from portal.sandbox.control import SandboxError

EXTRAS = {"created", "agent", "variaveisVazias"}


def test_extras_can_stand_inside_data(platform, create):
    platform.configure(extras_inside_data=True)
    answer = create().json()
    assert (EXTRAS & set(answer), EXTRAS & set(answer["data"])) == (set(), EXTRAS)


def test_extras_can_be_absent(platform, create):
    platform.configure(omit_extras=True)
    answer = create().json()
    assert not EXTRAS & {*answer, *answer["data"]}


@pytest.mark.parametrize("status", [200, 500])
def test_a_refusal_can_come_under_any_status(platform, create, status):
    platform.configure(refusal_status=status)
    response = create(nome="Acme")
    assert (response.status_code, response.json()["status"]) == (status, "error")


@pytest.mark.parametrize(("body", "step"), [({"token": "x"}, "agent"), ({"templateId": 99}, "template")])
def test_a_refusal_can_leave_a_tenant(platform, create, body, step):
    platform.configure(refusal_leaves_tenant=True)
    assert create(**body).status_code == 400
    assert [(t.status, t.step) for t in platform.tenants()] == [("failed", step)]


def test_a_failed_apply_can_be_a_500_that_loses_the_variables(platform, create):
    platform.configure(failed_apply_as_5xx=True, variables_survive_failure=False)
    assert create(templateId=66, development_variables={"A": 1}).status_code == 500
    assert [(t.status, t.variables) for t in platform.tenants()] == [("failed", {})]


@pytest.mark.parametrize("word", ["ativo", None])
@pytest.mark.parametrize(("option", "status"), [("done_status", "ready"), ("applying_status", "applying")])
def test_status_words_can_differ_or_be_absent(platform, tenant, listed, option, status, word):
    platform.edit_tenant(tenant.id, status=status)
    platform.configure(**{option: word})
    assert listed()[0].get("status") == word


def test_a_replay_can_withhold_tokens(platform, create):
    platform.configure(replay_returns_tokens=False)
    assert ['"token"' in create().text for _ in range(2)] == [True, False]


def test_a_shared_token_can_be_echoed(platform, create):
    platform.configure(echo_shared_token=True)
    assert create(token=SHARED_AGENT_TOKEN).json()["agent"]["token"] == SHARED_AGENT_TOKEN


@pytest.mark.parametrize(
    ("option", "field"),
    [("list_tokens", "token"), ("list_variables", "development_variables"), ("reports_creation_time", "criado_em")],
)
def test_the_listing_can_leave_fields_out(platform, tenant, listed, option, field):
    assert field in listed()[0]
    platform.configure(**{option: False})
    assert field not in listed()[0]


def test_the_listing_can_be_paged(platform, listed):
    platform.configure(list_paged=True)
    for name in "abc":
        platform.add_tenant(name)
    page = listed(limit=1, offset=1)
    assert ([row["nome"] for row in page["rows"]], page["total"]) == (["b"], 3)


@pytest.mark.parametrize(("replaces", "left"), [(True, {"B": 2}), (False, {"A": 1, "B": 2})])
def test_put_can_replace_or_merge(platform, caller, replaces, left):
    platform.configure(put_replaces=replaces)
    tenant = platform.add_tenant("a", variables={"A": 1})
    caller().put("/tenants", json={"id": tenant.id, "development_variables": {"B": 2}})
    assert platform.tenants()[0].variables == left


@pytest.mark.parametrize(
    ("replaces", "sent", "left"), [(True, {}, None), (True, {"external_id": "7"}, "7"), (False, {}, "7")]
)
def test_a_replacing_put_drops_an_omitted_external_id(platform, caller, replaces, sent, left):
    platform.configure(put_replaces=replaces)
    caller().put("/tenants", json={"id": platform.add_tenant("a", "7").id, **sent})
    assert platform.tenants()[0].external_id == left


def test_the_listing_can_show_variables_as_an_object_with_null_for_empty(platform, listed):
    platform.configure(variables_as_object=True, empty_as_null=True)
    platform.add_tenant("a", variables={"A": "1", "B": ""})
    assert listed()[0]["development_variables"] == {"A": "1", "B": None}


def test_urls_can_hold_the_name_unencoded(platform, tenant):
    platform.configure(encode_file_urls=False)
    assert platform.add_file(tenant.id, "nota #3.pdf").url.endswith("/nota #3.pdf")


def test_patch_can_toggle(platform, tenant, api):
    platform.configure(patch_toggles=True)
    file = platform.add_file(tenant.id, "a", public=True)
    api.patch(f"/tenant/files/{file.id}", json={"public": True})
    assert platform.files(tenant.id)[0].public is False


@pytest.mark.parametrize(("duplicates", "writes"), [(True, [1, 1]), (False, [2])])
def test_presign_can_duplicate_a_name_or_overwrite_it(platform, tenant, api, presign, put, duplicates, writes):
    platform.configure(presign_duplicates_names=duplicates)
    platform.add_file(tenant.id, "a.bin")
    put(slot := presign())
    api.post("/tenant/files/confirm", json={"id": slot["id"]})
    assert [file.writes for file in platform.files(tenant.id)] == writes


def test_latency_slows_the_api(platform, api):
    platform.configure(latency_seconds=0.05)
    assert api.get("/tenant/files").elapsed.total_seconds() >= 0.05


def test_storage_can_be_held_to_a_rate(platform, presign, put):
    platform.configure(storage_bytes_per_second=1_000_000)
    assert put(presign(), bytes(200_000)).elapsed.total_seconds() >= 0.19


def test_a_misspelt_option_is_refused(platform):
    with pytest.raises(SandboxError, match="aply_seconds"):
        platform.configure(aply_seconds=1)
