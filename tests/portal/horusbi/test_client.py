import json
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from django.conf import settings

from portal import horusbi
from portal.horusbi import Api, Cause, NotSent, RateLimited, Refusal, TemplateRef, Unauthorized, UnknownOutcome
from portal.sandbox.catalogue import CLIENT_TOKEN
from tests.support.servers import free_port


def create(url, *variables, **options):
    fields = {"name": "Padaria", "external_id": "1", "domain": "", "template": TemplateRef(), "agent_token": None}
    return horusbi.Tenants(Api(url, CLIENT_TOKEN, **options)).create(**fields, variables=list(variables))


@pytest.fixture
def answering():
    """A server that gives one fixed answer, for shapes that the sandbox never produces."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(server.status)
            self.end_headers()
            self.wfile.write(json.dumps(server.body).encode())

    def answer(status, body):
        server.status, server.body = status, body
        return f"http://127.0.0.1:{server.server_port}"

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield answer
        server.shutdown()


def error(message):
    return {"status": "error", "message": message}


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (200, error("Template not found"), Refusal),
        (500, error("Template not found"), Refusal),
        (400, {"message": "Nome do Tenant indisponível para uso"}, Refusal),
        (200, {"message": "Template not found", "data": None}, Refusal),
        (401, error("Template not found"), Refusal),
        (401, error("Token inválido!"), Unauthorized),
        (200, {"status": "success"}, UnknownOutcome),
        (422, error("Algo novo"), Refusal),
        (401, "", Unauthorized),
        (429, "", RateLimited),
        (200, error("Algo novo"), UnknownOutcome),
        (500, error("Algo novo"), UnknownOutcome),
        (408, error("Timeout"), UnknownOutcome),
        (404, "<html>", UnknownOutcome),
        (200, {"status": "success", "data": []}, UnknownOutcome),
        (200, {"status": "success", "data": {"nome": "Padaria"}}, UnknownOutcome),
        (200, {"status": "success", "data": {"id": 1, "nome": "Padaria", "external_id": "2"}}, UnknownOutcome),
    ],
)
def test_answers_are_sorted(answering, status, body, expected):
    with pytest.raises(horusbi.PlatformError) as raised:
        create(answering(status, body))
    assert raised.type is expected


def test_unknown_fields_are_ignored_and_absent_ones_are_unknown(answering):
    data = {"id": "a-1", "nome": "Padaria", "novo": 1, "criado_em": "ontem", "statusDetail": "?"}

    tenant, outcome = create(answering(201, {"status": "success", "data": data}))

    assert (tenant.id, tenant.created_at, tenant.step) == ("a-1", None, None)
    assert (outcome.created, outcome.agent, outcome.empty_variables) == (None, None, None)


def test_an_odd_field_costs_only_itself_and_is_named(answering):
    data = {"id": 7, "nome": "a\0b", "token": "t0ken-of-the-tenant", "dominio": "\ud800"}
    agent = {"id": {"id": 1}, "dedicado": True, "token": "t0ken-of-the-agent"}

    tenant, outcome = create(answering(200, {"data": data, "agent": agent, "variaveisVazias": [{"key": "API_KEY"}]}))

    assert (tenant.id, tenant.token, tenant.unreadable) == ("7", "t0ken-of-the-tenant", ("name", "domain"))
    assert (outcome.agent.token, outcome.unreadable) == ("t0ken-of-the-agent", ("agent.id",))
    assert outcome.empty_variables == ["API_KEY"]


@pytest.mark.parametrize("token", ["64f5****0065", "64f5…0065", "64f5...0065", "64f5xxxx0065", "[REDACTED]", "x", 1.5])
def test_a_masked_token_is_no_token(token):
    tenant = horusbi.Tenant.read({"id": 1, "token": token})
    assert (tenant.token, tenant.unreadable) == (None, ("token",))


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ({"A": "1", "B": 0, "C": {"is_secret": True}}, {"A": "1", "B": "0", "C": None}),
        ([{"key": "A", "value": None, "is_secret": False}, {"key": "B", "value": None}], {"A": "", "B": None}),
        ([{"key": "A", "is_secret": False}, {"key": "B", "value": "\0", "is_secret": False}], {"A": None, "B": None}),
        ([{"key": "A", "value": "1"}, {"value": "2"}], None),
        ([{"key": "A", "value": "1", "agent_overrides": [{"value": "2"}]}], None),
    ],
)
def test_listed_variables_are_read_whole_or_not_at_all(listed, expected):
    variables = horusbi.Tenant.read({"id": 1, "development_variables": listed}).variables
    assert (variables and {variable.key: variable.value for variable in variables}) == expected


def test_a_row_without_an_id_is_counted_and_the_rest_are_listed(sandbox):
    ids = [sandbox.add_tenant(name).id for name in "ABC"]
    sandbox.fault("GET /tenants", "edit", edits={"data.0.id": "x" * 300, "data.1.nome": None})

    listing = horusbi.Tenants(Api(sandbox.url, CLIENT_TOKEN)).listing()

    assert ([int(tenant.id) for tenant in listing.tenants], listing.skipped) == (ids[1:], 1)


def test_a_success_needs_no_data(answering):
    assert Api(answering(200, {"status": "success"}), "token").call("POST", "/x", json={})["data"] is None


def test_a_secret_that_the_platform_quotes_is_masked(answering):
    secret = horusbi.Variable(key="A", value='hunter"2', is_secret=True)
    url = answering(400, error(f'Invalid development_variables format: "hunter\\"2" by {CLIENT_TOKEN}'))

    with pytest.raises(Refusal) as raised:
        create(url, secret)

    assert raised.value.message == 'Invalid development_variables format: "•••" by •••'


def test_a_closed_port_is_certainly_not_sent_and_the_url_is_not_quoted():
    url = f"http://127.0.0.1:{free_port()}/signed-part"

    with pytest.raises(NotSent) as raised:
        create(url)
    assert "signed-part" not in "".join(traceback.format_exception(raised.value))


def test_a_time_out_is_an_unknown_outcome(sandbox):
    sandbox.configure(apply_seconds=1)

    with pytest.raises(UnknownOutcome, match="time-out"):
        create(sandbox.url, apply_timeout=0.1)
    assert settings.HORUSBI_APPLY_TIMEOUT >= 180


def test_a_repeated_key_is_recognised(sandbox):
    with pytest.raises(Refusal) as raised:
        create(sandbox.url, *[horusbi.Variable(key="A", value="1")] * 2)
    assert (raised.value.cause, raised.value.created_nothing) == (Cause.REPEATED_KEY, True)


def test_netrc_does_not_replace_the_token(sandbox, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login a password b")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))

    assert create(sandbox.url)[1].created
