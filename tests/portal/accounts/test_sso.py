"""Single sign-on, against an OpenID Connect server that we did not write."""

import json
import re
import runpy
import socket
import sqlite3
import sys
import threading
import time
import warnings
from contextlib import closing, contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import jwt
import pytest
import requests
from allauth.mfa.totp.internal.auth import TOTP
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.urls import reverse
from playwright.sync_api import expect

from portal.accounts import identities, invitations, people
from portal.accounts.models import Identity
from portal.audit.models import Event
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.sandbox.catalogue import CLIENT_TOKEN
from tests.portal.accounts.signing import code, is_in, key_on, link_on, sign_in_over_http, submit
from tests.portal.ui.test_every_page import faults_in
from tests.support.servers import free_port, succeeds, wait_for
from tests.support.stack import ROOT

# The mock uses parts of authlib that are deprecated. On import, authlib puts its own filter in front of any other.
with warnings.catch_warnings(record=True):
    import oidc_provider_mock
pytestmark = pytest.mark.filterwarnings(r"ignore::DeprecationWarning:(authlib|oidc_provider_mock)\..*")

ISSUER = "https://issuer.example.com"
CLIENT = {"PORTAL_SSO_CLIENT_ID": "portal", "PORTAL_SSO_CLIENT_SECRET": "marker-client-secret"}


def identify(sub="1", invitation="", **claims):
    claims = {"iss": ISSUER, "sub": sub, "email": "Ana@example.com", "email_verified": True} | claims
    given = {name: value for name, value in claims.items() if value is not None}
    try:
        return identities.identify(given, Actor("browser"), invitation and invitations.digest_of(invitation)).username
    except ServiceError as error:
        assert Event.objects.latest("pk").detail["reason"]["code"] == error.code
        return error.code


@pytest.fixture
def ana(person, settings):
    # Load the URLs first: this process has not installed allauth's provider.
    reverse("account_login")
    settings.SSO_ISSUER = ISSUER
    person("ana"), person("bia")
    User.objects.filter(username="ana").update(email="ana@example.com")
    return User.objects.get(username="ana")


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        ({}, "ana"),
        ({"email_verified": None, "xms_edov": True}, "ana"),
        ({"email_verified": None}, "sso_unverified"),
        ({"email_verified": "false"}, "sso_unverified"),
        ({"email_verified": False, "xms_edov": True}, "sso_unverified"),
        ({"email": ""}, "sso_unverified"),
        ({"email": "ªna@example.com"}, "sso_unverified"),
        ({"iss": "https://other.example.com"}, "sso_wrong_issuer"),
    ],
)
def test_a_first_match_needs_an_address_that_our_issuer_vouches_for(ana, claims, expected):
    assert identify(**claims) == expected
    assert Identity.objects.exists() == (expected == "ana")


@pytest.mark.database
def test_once_bound_an_address_decides_nothing(ana, settings):
    User.objects.update(email="ana@example.com")
    assert identify() == "sso_ambiguous"
    User.objects.filter(username="bia").update(email="bia@example.com")
    link = people.invite(ana, Actor.command())
    assert identify() == "ana"

    assert identify(email="bia@example.com") == "ana"
    assert identify("2") == "sso_already_bound"
    assert identify("2", link) == "invitation_invalid"
    assert identify("1", people.invite(people.get_by_username("bia"), Actor.command())) == "sso_account_taken"
    people.unbind(ana, Actor.command())
    assert identify("2") == "ana"
    settings.SSO_ISSUER = other = "https://other.example.com"
    assert identify("2", iss=other, email="bia@example.com") == "bia"


def test_a_company_session_needs_no_code_but_changes_no_app_without_the_password(ana, signed_in, settings):
    settings.REQUIRE_TOTP = True
    TOTP.activate(ana, "A" * 32)
    session = (client := signed_in(ana)).session
    session.update({"method": "sso", "issuer": ISSUER})
    session.save()

    assert is_in(client)
    assert client.post("/admin/account/app/remove/").url.startswith("/admin/account/confirm/")
    settings.SSO_ISSUER = None
    assert not is_in(client)


@pytest.mark.parametrize(
    ("env", "named"),
    [
        ({"PORTAL_SSO_ISSUER": "https://login.microsoftonline.com/Common/v2.0", **CLIENT}, "your own company's"),
        ({"PORTAL_SSO_ISSUER": "https://accounts.google.com/", **CLIENT}, "PORTAL_SSO_DOMAIN"),
        ({"PORTAL_PASSWORD_USERS": "ana"}, "PORTAL_SSO_ISSUER"),
    ],
)
def test_settings_that_would_let_in_everyone_or_nobody_stop_the_portal(monkeypatch, tmp_path, env, named):
    monkeypatch.chdir(tmp_path)
    for name, value in (env | {"PORTAL_DATA_DIR": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)

    with pytest.raises(ImproperlyConfigured, match=named):
        runpy.run_path(ROOT / "portal/settings.py")


def test_an_issuer_with_tls_cannot_name_an_address_without(ana):
    with answering(port := free_port(), {}), pytest.raises(requests.exceptions.InvalidSchema):
        identities.require_tls(requests.Session()).post(f"http://127.0.0.1:{port}")


def test_nothing_of_it_is_loaded_until_it_is_configured(client, db):
    assert "company account" not in client.get("/admin/login/").text
    assert [name for name in sys.modules if name.startswith("allauth.socialaccount.providers")] == []


@contextmanager
def answering(port, content):
    """An issuer that gives this JSON to every request, for answers that the mock would never give."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield
        finally:
            server.shutdown()


def begin(stack, **fields):
    """Press the company's button, in a new session. Return that session and the answer."""
    http = requests.Session()
    http.get(f"{stack.url}/admin/login/")
    fields["csrfmiddlewaretoken"] = http.cookies["csrftoken"]
    return http, http.post(f"{stack.url}/admin/login/sso/", fields)


def come_back_with(stack, port, then="", **claims):
    """Begin a sign-in, come back from an issuer whose ID token has these claims, and return the answer."""
    issuer = f"http://localhost:{port}"
    good = {"iss": issuer, "aud": "portal", "exp": time.time() + 600, "sub": "ana", "hd": "example.com"}
    content = dict.fromkeys(["issuer", "authorization_endpoint", "token_endpoint", "jwks_uri"], issuer)
    with answering(port, content | {"access_token": "a", "id_token": jwt.encode(good | claims, "k" * 32)}):
        http, begun = begin(stack, next=then)
        state = re.search(r"state=(\w+)", begun.headers["Refresh"])[1]
        return http.get(f"{stack.url}/admin/login/sso/done/", params={"code": "1", "state": state})


def test_a_company_signs_in(stack, chromium, page, sandbox):
    """One journey, since starting the portal is the slow part. Outside the sandbox, so TOTP is required."""
    port = free_port()
    issuer = f"http://localhost:{port}"
    stack.env |= CLIENT | {"PORTAL_SSO_ISSUER": issuer, "PORTAL_SSO_DOMAIN": "example.com"}
    stack.env |= {"HORUSBI_CLIENT_TOKEN": CLIENT_TOKEN, "HORUSBI_API_URL": sandbox.url, "PORTAL_PASSWORD_USERS": "boss"}
    # A migrated database in which single sign-on was off. One process runs all three commands.
    (stack.data / "sandbox/portal.sqlite3").rename(stack.data / "portal.sqlite3")
    commands = [
        ["migrate", "--skip-checks"],
        ["createsuperuser", "boss"],
        ["web", f"--port={stack.port}", "--processes=1"],
    ]
    script = f"from django.core.management import call_command\nfor each in {commands}: call_command(*each)"
    stack.env["PYTHONUNBUFFERED"] = "1"
    stack.spawn("shell", "--no-imports", "--command", script)
    wait_for(lambda: succeeds(lambda: requests.get(f"{stack.url}/admin/login/")), 90, "the portal")
    boss, company = requests.Session(), page.get_by_role("button", name="Sign in with your company account")
    kept = []
    # The mock's pages name a style sheet on the internet.
    page.route(re.compile("^https://"), lambda route: route.abort())

    def post(path, **fields):
        form = boss.get(f"{stack.url}/admin/auth/user/{path}/")
        version = dict(re.findall(r'name="(version)" value="(\w+)"', form.text))
        return submit(boss, form, **version, **fields).text

    def add(name):
        auditor = re.search(r'value="(\d+)"[^>]*>\s*<span><strong>Auditor', boss.get(adding).text)[1]
        shown = post("add", username=name, email=f"{name}@example.com", memberships=auditor)
        return re.search(r"/user/(\d+)/change/", shown)[1], link_on(shown)

    def keep(path, get=page.request.get):
        """Set a page aside for the checks of accessibility and width. Portuguese has the longer words."""
        answer = get(f"{stack.url}/admin/{path}", headers={"Accept-Language": "pt-BR"})
        kept.append(answer.text() if callable(answer.text) else answer.text)

    def arrive(name, sees, **claims):
        """From a page that has the company's button."""
        claims = {"email": f"{name}@example.com", "email_verified": True, "hd": "example.com"} | claims
        requests.put(f"{issuer}/users/{name}", json=claims).raise_for_status()
        company.click()
        page.get_by_placeholder("sub").fill(name)
        assert parse_qs(urlsplit(page.url).query)["code_challenge_method"] == ["S256"]
        page.keyboard.press("Enter")
        expect(page.locator("main").get_by_text(sees).filter(visible=True).first).to_be_visible()

    # While the issuer is down, confused or silent, the emergency account still works.
    for trouble in (nullcontext, lambda: answering(port, []), lambda: socket.create_server(("127.0.0.1", port))):
        with trouble():
            assert "gave no usable answer" in begin(stack)[1].text
    assert "Connection refused" in stack.log.read_text()
    app = sign_in_over_http(boss, stack.url, "boss", re.search(r"Password: (\S+)", stack.log.read_text())[1])
    assert len(re.findall(r"<li>\d{8}</li>", submit(boss, app, code=code(key_on(app.text))).text)) == 10

    adding = f"{stack.url}/admin/auth/user/add/"
    (ana, _link), (bia, link) = add("ana"), add("bia")
    assert "does not belong to example.com" in come_back_with(stack, port, hd="example.org").text
    with oidc_provider_mock.run_server_in_thread(port):
        page.goto(f"{stack.url}/admin/audit/")
        arrive("stranger", "Nobody in the portal has the address")
        kept += [page.content(), begin(stack)[1].text]
        keep("login/")
        arrive("ana", "did not confirm your e-mail address", email_verified=False)
        arrive("ana", "Linked their company sign-in")
        expect(page.get_by_role("cell").get_by_text("Was refused at the company sign-in")).to_have_count(6)
        assert [each["expires"] for each in page.context.cookies() if each["name"] == "sessionid"] == [-1]
        assert "Your company manages" in page.request.get(f"{stack.url}/admin/account/password/").text()
        keep("account/")
        for path in ("", f"{ana}/change/", f"{ana}/unlink/"):
            keep(f"auth/user/{path}", boss.get)

        assert "The changes are saved" in post(f"{ana}/change", email="ana@example.com")
        page.reload()
        arrive("ana", "has been deactivated")

        page.goto(link)
        arrive("bia", "does not belong to example.com", hd="")
        keep(f"invitation/accept/?person={bia}")
        # As from a tab that still shows another person's invitation.
        page.locator("[name=invited]").evaluate("(input, id) => input.value = id", ana)
        company.click()
        expect(page.get_by_text("Open yours again")).to_be_visible()
        page.goto(link)
        arrive("bia", "Worklist", email_verified=False)
        assert "is unlinked" in post(f"{bia}/unlink")
        assert "/login/" in page.request.get(f"{stack.url}/admin/").url
        page.goto(link)
        expect(page.get_by_text("already used")).to_be_visible()

        page.goto(f"{stack.url}/admin/login/sso/done/?code=1&state=2")
        expect(page.get_by_text("began in another browser")).to_be_visible()
        company.click()
        page.get_by_role("button", name="Deny").click()
        expect(page.get_by_text("cancelled or denied")).to_be_visible()

    assert all(re.search("company|empresa", each) for each in kept)
    assert faults_in(chromium, stack.url, kept) == []

    # With a good token, Ana gets as far as being told that she is deactivated.
    assert "has been deactivated" in come_back_with(stack, port).text
    for claims in ({"aud": "another"}, {"iss": ISSUER}, {"exp": 1}):
        assert "could not be completed" in come_back_with(stack, port, **claims).text
    assert "did not confirm" in come_back_with(stack, port, sub="bia").text
    # `next` is an address in the portal, never a view's name or another site.
    for then, ends_at in [("worklist", "/admin/login/sso/done/worklist"), ("//localhost/", "/admin/")]:
        answer = come_back_with(stack, port, then, sub="bia", email="bia@example.com", email_verified="true")
        assert answer.url == stack.url + ends_at

    with closing(sqlite3.connect(stack.data / "portal.sqlite3")) as database:
        for table in ("socialaccount", "socialtoken", "socialapp"):
            assert database.execute(f"SELECT * FROM socialaccount_{table}").fetchall() == []
    assert CLIENT["PORTAL_SSO_CLIENT_SECRET"] not in stack.log.read_text()
