import time

import pytest
import requests

from portal.sandbox.catalogue import CLIENT_TOKEN
from portal.sandbox.control import running


class Caller(requests.Session):
    """Calls the API by path, with one bearer token."""

    def __init__(self, base, token):
        super().__init__()
        self.base = base
        self.trust_env = False
        if token:
            self.headers["Authorization"] = f"Bearer {token}"

    def request(self, method, url, **options):
        options |= {"timeout": 10, "allow_redirects": False}
        return super().request(method, self.base + url if url.startswith("/") else url, **options)


@pytest.fixture(scope="session")
def platform_process(tmp_path_factory):
    with running(tmp_path_factory.mktemp("platform"), apply_seconds=0) as sandbox:
        yield sandbox


@pytest.fixture
def platform(platform_process):
    platform_process.reset()
    return platform_process


@pytest.fixture
def caller(platform):
    made = []

    def make(token=CLIENT_TOKEN, base=platform.url):
        made.append(Caller(base, token))
        return made[-1]

    yield make
    for session in made:
        session.close()


@pytest.fixture
def create(caller):
    return lambda **body: caller().post("/tenants", json={"nome": "Padaria", "external_id": "1", **body})


@pytest.fixture
def listed(caller):
    return lambda **query: caller().get("/tenants", params=query).json()["data"]


@pytest.fixture
def tenant(platform):
    return platform.add_tenant("Mercado", "7")


@pytest.fixture
def api(platform, tenant, caller):
    return caller(platform.tenant_token(tenant.id))


@pytest.fixture
def outsider(caller):
    return caller(None)


@pytest.fixture
def presign(api):
    return lambda **body: api.post("/tenant/files/presign", json={"file_name": "a.bin", **body}).json()["data"]


@pytest.fixture
def put(outsider):
    def send(slot, data=b"12345", **headers):
        headers = {"Content-Type": "application/octet-stream", **headers}
        return outsider.put(slot["uploadUrl"], data=data, headers=headers)

    return send


@pytest.fixture
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 5
        while not (result := condition()) and time.monotonic() < deadline:
            time.sleep(0.01)
        return result

    return wait
