"""The portal's connections to PostgreSQL, PgBouncer and Redis: their number, their TLS, and their return."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import quote

import pytest
import requests

from portal.core import pooling
from tests.support import uploads
from tests.support.servers import Postgres, Redis, certificate, free_port, pgbouncer, wait_for

pytestmark = pytest.mark.stack
PASSWORD = "p@ss/w:rd#?%+ é"
REACHABLE = "from portal.jobs import broker; result = broker.reachable()"
REQUEST = """
from tests.support.work import request_tenant
for number in range({count}):
    request_tenant(f"Loja {{number}}", f"loja-{{number}}")
"""
IDLE_LIMIT = """
from django.db import connection, transaction
with transaction.atomic(), connection.cursor() as cursor:
    cursor.execute("SHOW idle_in_transaction_session_timeout")
    result = [cursor.fetchone()[0]]
result.append(len(list(Permission.objects.iterator(5))) == Permission.objects.count())
"""
# Whether a tenant reads right three times, and how many statements the server then keeps.
READ_AS_THE_API = """
from django.db import connection
from portal.api.v1 import outputs
times = {outputs.named("loja-1")["dates"]["requested"].isoformat() for _ in range(3)}
with connection.cursor() as cursor:
    cursor.execute("SELECT count(*) FROM pg_prepared_statements")
    result = [times == {Tenant.objects.get(external_id="loja-1").requested_at.isoformat()}, cursor.fetchone()[0]]
"""
# The pool's connection is ended a moment after it was tested. Whether the next query runs in another process.
CUT_OFF = """
import os, psycopg
from django.db import connection
from portal.core import pooling
def backend():
    with connection.cursor() as cursor:
        [(pid,)] = cursor.execute("SELECT pg_backend_pid()")
    connection.close()
    return pid
connection.close()
pooling.pool_tasks()
pooling.join_pool()
with psycopg.connect(os.environ["DATABASE_URL"]) as other:
    ended = {backend() for _ in range(5)}
    for pid in ended:
        other.execute("SELECT pg_terminate_backend(%s, 5000)", [pid])
    result = backend() not in ended
"""


def provision(stack, count):
    stack.evaluate(REQUEST.format(count=count))
    done = "result = Tenant.objects.filter(external_id__startswith='loja-', state='provisioned').count()"
    wait_for(lambda: stack.evaluate(done) == count, 90, "the tenants")


def test_rediss_checks_the_certificate_and_its_name(stack, tmp_path):
    (pem, key), port = certificate(tmp_path), free_port()
    tls = ["--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", key, "--tls-auth-clients", "no"]
    by_name, by_number = (
        f"rediss://:{quote(PASSWORD, safe='')}@{host}:{port}/0" for host in ("localhost", "127.0.0.1")
    )

    def reachable(url):
        return stack.manage("shell", "-v", "0", "-c", f"{REACHABLE}; print(result)", REDIS_URL=url).stdout.strip()

    with Redis(*tls, password=PASSWORD):
        assert reachable(by_name) == "False"
        assert reachable(f"{by_number}?ssl_ca_certs={pem}") == "False"
        assert reachable(f"{by_number}?ssl_cert_reqs=none") == "True"
        stack.env["REDIS_URL"] = f"{by_name}?ssl_ca_certs={pem}"
        provision(stack.up("--apply-seconds", 0), 1)


def test_postgresql_is_verified_against_sslrootcert(stack, tmp_path):
    with Postgres(tls=True) as postgres:
        url = postgres.new_database().replace("127.0.0.1", "localhost") + "?sslmode=verify-full&sslrootcert="

        assert (
            "The database does not answer"
            in stack.manage("migrate", DATABASE_URL=f"{url}{certificate(tmp_path)[0]}").stderr
        )
        assert stack.manage("showmigrations", DATABASE_URL=f"{url}{postgres.certificate}").returncode == 0


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_pgbouncer_works_and_transactions_keep_their_idle_limit(stack, postgres, mode):
    with pgbouncer(postgres, mode, PASSWORD) as url:
        stack.env["DATABASE_URL"] = url
        provision(stack.up("--apply-seconds", 0), 2)

        assert stack.evaluate(IDLE_LIMIT) == ["20s", True]
        assert stack.evaluate(READ_AS_THE_API) == [True, 0]
        assert "Traceback" not in stack.log.read_text()


def test_many_requests_and_jobs_stay_within_the_documented_connections(stack, postgres):
    stack.env |= {"DATABASE_URL": postgres.new_database(), "PORTAL_CREATE_CONCURRENCY": "64"}
    name = stack.env["DATABASE_URL"].rpartition("/")[2]
    # `up` has two web processes and four workers. Two more connections are for its supervisor and for this test.
    allowed = 2 * (pooling.WEB_POOL_SIZE + 1) + 4 * (pooling.WORKER_POOL_SIZE + 2) + 2
    postgres.query(f"ALTER USER {name} CONNECTION LIMIT {allowed}")
    headers = uploads.Sender(stack.up("--apply-seconds", 1)).headers

    with ThreadPoolExecutor(60) as pool:
        pages = pool.map(lambda _: requests.get(f"{stack.url}/admin/status/", headers=headers, timeout=90), range(60))
        provision(stack, 40)

    assert {page.status_code for page in pages} == {200}
    assert "too many connections" not in stack.log.read_text()
    assert stack.evaluate(READ_AS_THE_API) == [True, 1]


def test_a_connection_that_the_server_has_just_ended_is_not_used(stack, postgres):
    stack.env["DATABASE_URL"] = postgres.new_database()
    assert stack.manage("migrate").returncode == 0

    assert stack.evaluate(CUT_OFF) is True


def test_healthz_names_a_database_that_is_down_and_all_carries_on_when_it_returns(stack):
    with Postgres() as postgres:
        stack.env["DATABASE_URL"] = postgres.new_database()
        headers = uploads.Sender(stack.up("--apply-seconds", 0)).headers

        def statuses():
            with ThreadPoolExecutor(12) as pool:
                pages = pool.map(lambda _: requests.get(f"{stack.url}/admin/", headers=headers, timeout=60), range(12))
            return {page.status_code for page in pages}

        assert statuses() == {200}
        postgres.stop()
        health = requests.get(f"{stack.url}/healthz", headers=headers, timeout=10)
        assert (health.status_code, health.json()["database"]) == (503, "does not answer")
        postgres.start()

        assert statuses() == {200}
        provision(stack, 2)


def test_pages_answer_while_150_slow_uploads_reach_one_process(either_stack):
    stack = either_stack.up("--apply-seconds", 0)
    [(tenant, _)] = uploads.add_tenants(stack, "1042")
    port = free_port()
    stack.spawn("web", "--port", port, "--processes", 1)
    stack.url = f"http://127.0.0.1:{port}"
    wait_for(stack.healthy, 60, "the web server")
    sender, half = uploads.Sender(stack), b"x" * (1 << 17)
    urls = [sender.create(tenant, f"{number}.bin", 2 * len(half)) for number in range(150)]
    headers = sender.headers | {"Host": "127.0.0.1", "Tus-Resumable": "1.0.0", "Upload-Offset": 0}
    headers |= {"Content-Type": "application/offset+octet-stream", "Content-Length": 2 * len(half)}
    del headers["Origin"]
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())

    with ExitStack() as closing:
        senders = [closing.enter_context(socket.create_connection(("127.0.0.1", port), 90)) for _ in urls]
        for url, connection in zip(urls, senders, strict=True):
            connection.sendall(f"PATCH {url.removeprefix(stack.url)} HTTP/1.1\r\n{lines}\r\n".encode() + half)
        for url in urls:
            wait_for(lambda url=url: sender.offset(url), 60, "every upload to progress")
        assert sender.http.get(f"{stack.url}/admin/", timeout=60).status_code == 200

        for connection in senders:
            connection.sendall(half)
        assert {connection.recv(12) for connection in senders} == {b"HTTP/1.1 204"}
