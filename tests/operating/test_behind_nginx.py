"""Production as the manual shows it: nginx with TLS, two web servers, two workers, beat, PostgreSQL and Redis."""

import json
import re
import socket
import subprocess
from contextlib import contextmanager

import pytest
import requests
from cryptography.fernet import Fernet
from requests.adapters import HTTPAdapter

from portal.sandbox import catalogue
from tests.access.signing import code, key_on, sign_in_over_http, submit
from tests.operating.manual import block
from tests.support import leaks
from tests.support.servers import free_port, program, succeeds, wait_for

pytestmark = pytest.mark.stack
VISITOR = "127.0.0.7"


class FromElsewhere(HTTPAdapter):
    """Connects from an address that is not the proxy's."""

    def init_poolmanager(self, *args, **kwargs):
        super().init_poolmanager(*args, **kwargs, source_address=(VISITOR, 0))


@contextmanager
def nginx(folder, port, web_ports):
    """Only the ports, the name and the certificate's folder differ from the manual."""
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    files = ["-keyout", folder / "key.pem", "-out", folder / "fullchain.pem"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    subprocess.run([program("openssl"), "req", "-x509", *key, *subject, *files], check=True, capture_output=True)
    site = block("upstream horus").replace("/etc/ssl/horus", str(folder)).replace("portal.example.com", "localhost")
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}")
    site = re.sub(r":800([01]);", lambda match: f":{web_ports[int(match[1])]};", site)
    temporary = "".join(
        f"{kind}_temp_path {folder}/tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    log = f"log_format served '$upstream_addr $request_method $status'; access_log {folder}/access.log served;"
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}} http {{ {temporary} {log} {site} }}"
    )
    with subprocess.Popen([program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]) as server:
        try:
            wait_for(lambda: succeeds(lambda: socket.create_connection(("127.0.0.1", port)).close()), what="nginx")
            yield
        finally:
            server.terminate()


def onboard(session, url, name):
    form = session.get(f"{url}/admin/onboarding/tenant/add/")
    review = submit(session, form, name=name, template="default", agent="dedicated", action="submit")
    return submit(session, review, version=re.search(r'name="version" value="(\w+)"', review.text)[1])


def test_two_of_everything_behind_nginx(stack, sandbox, postgres, redis_server, tmp_path):
    port, web_ports = free_port(), [free_port(), free_port()]
    url = f"https://localhost:{port}"
    stack.env |= {
        "HORUSBI_CLIENT_TOKEN": catalogue.CLIENT_TOKEN,
        "HORUSBI_API_URL": sandbox.url,
        "DATABASE_URL": postgres.new_database(),
        "REDIS_URL": redis_server.url,
        "PORTAL_ENCRYPTION_KEYS": Fernet.generate_key().decode(),
        "PORTAL_SECRET_KEY": Fernet.generate_key().hex(),
        "PORTAL_SPOOL_DIR": str(tmp_path / "spool"),
        "PORTAL_URL": url,
        "PORTAL_PROXIES": "127.0.0.1",
    }
    assert stack.manage("migrate").returncode == 0
    password = re.search(r"Password: (\S+)", stack.manage("createsuperuser", "ana").stdout)[1]
    webs, workers = [], []
    for number, web_port in enumerate(web_ports):
        # Each host has a data folder of its own, and shares only the spool.
        stack.env["PORTAL_DATA_DIR"] = str(tmp_path / f"host{number}")
        webs.append(stack.spawn("web", "--port", web_port, "--processes", 1))
        workers.append(stack.spawn("worker"))
    beat = stack.spawn("beat")
    for web_port in web_ports:
        stack.url = f"http://127.0.0.1:{web_port}"
        wait_for(stack.healthy, 90, "the portal")

    with nginx(tmp_path, port, web_ports), requests.Session() as ana:
        ana.mount("https://", FromElsewhere())
        ana.trust_env, ana.verify = False, str(tmp_path / "fullchain.pem")
        ana.headers["X-Forwarded-For"] = "198.51.100.1"

        asked = sign_in_over_http(ana, url, "ana", password)
        assert "Recovery codes" in submit(ana, asked, code=code(key_on(asked.text))).text
        assert all(cookie.secure for cookie in ana.cookies if cookie.name in ("sessionid", "csrftoken"))
        assert "max-age" in asked.headers["Strict-Transport-Security"]
        wait_for(lambda: ana.get(f"{url}/admin/status/").text.count("@") == 8, what="both hosts' workers")

        # SIGTERM in the middle of a create: the call is seen through, once.
        sandbox.configure(apply_seconds=2)
        onboard(ana, url, "Padaria Sol")
        wait_for(sandbox.tenants, what="the create call")
        for process in [*workers, beat]:
            process.terminate()
        assert [process.wait(60) for process in workers] == [0, 0]
        assert ana.get(f"{url}/admin/onboarding/tenant/?state__exact=provisioned").text.count("Padaria Sol") == 1
        assert len(sandbox.calls("POST /tenants")) == 1

        trail = ana.get(f"{url}/admin/audit/").text
        assert VISITOR in trail
        assert "198.51.100.1" not in trail

        # Alternate guesses reach alternate processes, and Redis is gone: the count still adds up.
        redis_server.kill()
        ana.cookies.clear()
        login = ana.get(f"{url}/admin/login/")
        guesses = [submit(ana, login, login="ana", password="wrong").text for _ in range(6)]
        assert ["Too many failed attempts" in page for page in guesses] == [False] * 5 + [True]

    assert all(f"127.0.0.1:{each} POST 200" in (tmp_path / "access.log").read_text() for each in web_ports)
    # Celery's farewell goes to standard output, which this log also holds.
    lines = stack.log.read_text().replace("worker: Warm shutdown (MainProcess)", "").splitlines()
    entries = [json.loads(line) for line in lines if line]
    assert any("job" in entry and entry["message"].endswith("attempt 1: succeeded") for entry in entries)
    secrets = [catalogue.CLIENT_TOKEN, sandbox.tenant_token(sandbox.tenants()[0].id), password, key_on(asked.text)]
    assert leaks.find(secrets, leaks.stored(stack)) == []
