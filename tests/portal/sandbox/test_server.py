from urllib.parse import urlsplit

import pytest

from portal.sandbox.catalogue import CLIENT_TOKEN, SHARED_AGENT_TOKEN
from portal.sandbox.control import running
from portal.sandbox.server import serve


def test_state_tokens_and_port_survive_a_restart(tmp_path, outsider):
    with running(tmp_path) as first:
        tenant = first.add_tenant("Padaria")
        token, file = first.tenant_token(tenant.id), first.add_file(tenant.id, "a", b"kept", public=True)
    with running(tmp_path) as second:
        assert (second.url, second.tenants(), second.tenant_token(tenant.id)) == (first.url, [tenant], token)
        assert outsider.get(file.url).content == b"kept"


def test_an_apply_cut_by_a_restart_ends_as_failed(tmp_path):
    with running(tmp_path) as first:
        first.add_tenant("Padaria", status="applying")
    with running(tmp_path) as second:
        assert second.tenants()[0].status == "failed"


def test_a_busy_port_is_an_error_when_asked_for_and_avoided_when_remembered(tmp_path, platform):
    busy = urlsplit(platform.url).port
    with pytest.raises(OSError, match="in use"):
        serve(tmp_path, busy)
    (tmp_path / "port").write_text(str(busy))
    with running(tmp_path) as other:
        assert other.url != platform.url


def test_no_secret_reaches_the_disk_and_nothing_is_printed(tmp_path, caller, capfd):
    overrides = [{"agent_id": 1, "value": "marker"}]
    items = [{"key": "A", "value": "marker", "is_secret": True, "agent_overrides": overrides}]
    with running(tmp_path, apply_seconds=0) as sandbox:
        client = caller(base=sandbox.url)
        client.post("/tenants", json={"nome": "a", "token": SHARED_AGENT_TOKEN})
        answer = client.post("/tenants", json={"nome": "b", "development_variables": items}).json()
        tenant = answer["data"]
        assert client.put("/tenants", json={"id": tenant["id"], "development_variables": items}).ok
        file = sandbox.add_file(tenant["id"], "a")
        link = caller(tenant["token"], sandbox.url).post(f"/tenant/files/{file.id}/sign").json()["data"]
    disk = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    secrets = ["marker", CLIENT_TOKEN, SHARED_AGENT_TOKEN, tenant["token"], answer["agent"]["token"], link["token"]]
    assert [secret for secret in secrets if secret.encode() in disk] == []
    assert capfd.readouterr() == ("", "")


def test_control_needs_the_client_token(platform, tenant, outsider):
    assert outsider.post(platform.url.replace("/v1", "/_sandbox/reset")).status_code == 401
    assert platform.tenants() == [tenant]


@pytest.mark.parametrize("body", [b"{", b"[]", b"\xff"])
def test_a_malformed_body_is_refused(caller, body):
    assert caller().post("/tenants", data=body, headers={"Content-Type": "application/json"}).status_code == 400


def test_an_unknown_route_is_not_found(caller):
    assert caller().delete("/tenants").status_code == 404
