from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from portal.sandbox.control import SandboxError

CREATE = "POST /tenants"


@pytest.mark.parametrize(("kind", "made"), [("drop_before", 0), ("drop_after", 1)])
def test_a_dropped_call_gets_no_answer(platform, create, kind, made):
    platform.fault(CREATE, kind)
    with pytest.raises(requests.ConnectionError):
        create()
    assert len(platform.tenants()) == made


@pytest.mark.parametrize(
    ("kind", "status", "made"),
    [
        ("error_before", 500, 0),
        ("error_after", 500, 1),
        ("html", 502, 0),
        ("garbage", 200, 1),
        ("redirect", 302, 0),
        ("rate_limit", 429, 0),
        ("unauthorized", 401, 0),
    ],
)
def test_a_spoilt_answer_comes_once(platform, create, kind, status, made):
    platform.fault(CREATE, kind)
    assert (create().status_code, len(platform.tenants())) == (status, made)
    assert create().json()["created"] == (not made)


def test_a_rate_limit_says_how_long_to_wait(platform, create):
    platform.fault(CREATE, "rate_limit", seconds=7)
    assert create().headers["Retry-After"] == "7"


@pytest.mark.parametrize("kind", ["delay", "delay_after"])
def test_a_delay_holds_a_good_answer(platform, create, kind):
    platform.fault(CREATE, kind, seconds=0.05)
    response = create()
    assert (response.json()["created"], response.elapsed.total_seconds() >= 0.05) == (True, True)


def test_work_carries_on_behind_a_gateway_timeout(platform, create, eventually):
    platform.configure(apply_seconds=0.1)
    platform.fault(CREATE, "gateway_timeout")
    assert create().status_code == 504
    assert eventually(lambda: [t.status for t in platform.tenants()] == ["ready"])


def test_any_apply_can_be_made_to_fail(platform, create):
    platform.fault(CREATE, "fail_apply")
    assert create(templateId=11).json()["data"]["status"] == "failed"


def test_a_put_cut_midway_stores_nothing(platform, tenant, presign, put):
    platform.fault("PUT storage", "reset_midway")
    with pytest.raises(requests.ConnectionError):
        put(presign(), bytes(4_000_000))
    assert [file.writes for file in platform.files(tenant.id, everything=True)] == [0]


def test_a_replacement_cut_midway_keeps_the_old_content(platform, tenant, api):
    old = platform.add_file(tenant.id, "a", b"old")
    platform.fault("POST /tenant/files/upload", "reset_midway")
    with pytest.raises(requests.ConnectionError):
        api.post("/tenant/files/upload", files={"file": ("a", bytes(1000))})
    assert platform.files(tenant.id) == [old]


def test_an_upload_url_can_be_made_to_expire(platform, presign, put):
    platform.fault("PUT storage", "expire")
    assert "Request has expired" in put(presign()).text


def test_a_fault_counts_only_the_calls_that_match(platform, create):
    platform.fault(CREATE, "html", match="São", after=1, times=2)
    statuses = [create(nome=name).status_code for name in ("São", "Rio", "São", "São", "São")]
    assert statuses == [200, 200, 502, 502, 200]


def test_a_campaign_repeats_with_its_seed_and_can_be_stopped(platform, api):
    def statuses(seed, odds):
        platform.chaos(seed, odds)
        return [api.get("/tenant/files").status_code for _ in range(30)]

    odds = {"GET /tenant/files": {"html": 0.3, "rate_limit": 0.3}}
    first = statuses(1, odds)
    assert (set(first), statuses(1, odds)) == ({200, 429, 502}, first)
    assert set(statuses(0, {})) == {200}


@pytest.mark.parametrize(("route", "kind"), [("POST /tenant", "html"), (CREATE, "explode"), (CREATE, "expire")])
def test_a_fault_that_could_never_happen_is_refused(platform, route, kind):
    with pytest.raises(SandboxError):
        platform.fault(route, kind)


def test_the_call_log_keeps_names_and_types_but_no_values(platform, create):
    platform.fault(CREATE, "garbage")
    create(templateId="11", development_variables={"API_KEY": "marker"})
    [call] = platform.calls(CREATE)
    assert (call.external_id, call.template, call.fault) == ("1", {"templateId": "11"}, "garbage")
    assert "development_variables" in call.fields
    assert "marker" not in repr(call)


def test_overlapping_calls_are_counted(platform, create):
    platform.configure(apply_seconds=0.3)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: create(nome=name, external_id=name), "abcd"))
    assert platform.peak_in_flight(CREATE) == 4


def test_a_call_in_flight_does_not_survive_a_reset(platform, create, eventually):
    platform.fault(CREATE, "delay", seconds=5)
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(create)
        assert eventually(platform.calls)
        platform.reset()
        assert isinstance(pending.exception(), requests.ConnectionError)
    assert platform.tenants() == platform.calls() == []
