"""Walks the whole URL table. A new view must be guarded, and named here if it is open or if not everyone may use it."""

import re
import uuid
from dataclasses import dataclass
from html.parser import HTMLParser
from urllib.parse import urljoin, urlsplit

import pytest
from django.apps import apps
from django.contrib import admin
from django.test import Client
from django.urls import URLResolver, get_resolver, resolve

from portal.vault.fields import EncryptedField
from tests.support.work import onboard

PUBLIC = {"", "healthz", "set_language", "account_login", "admin:login", "mfa_authenticate"}
# For anyone who is signed in: their own account, and pages with nothing of their own on them.
OWN = re.compile(r"account_\w+|mfa_\w+|admin:(index|logout|jsi18n|app_list)")

EVERYONE = {"Viewer", "Operator", "Auditor", "Administrator"}
OPERATORS, AUDITORS, ADMINISTRATORS = {"Operator", "Administrator"}, {"Auditor", "Administrator"}, {"Administrator"}
# Who gets past each view's guard, written apart from the guards themselves. The first match counts.
ALLOWED = {
    r"admin:auth_\w+|add_person|set_password|reset_totp|add_group|delete_group": ADMINISTRATORS,
    r"admin:onboarding_template_(add|delete)": ADMINISTRATORS,
    r"onboarding:(reveal_tenant_token|register_agent|change_agent)": ADMINISTRATORS,
    r"filesrepo:(delete|make_public|make_private)": ADMINISTRATORS,
    r"audit:\w+": AUDITORS,
    r"filesrepo:(exposure|status|refresh|refresh_all)": EVERYONE,
    r"admin:\w+_(changelist|change|history)|status|onboarding:handover|batches:(results|tenants)_\w+": EVERYONE,
    r"(onboarding|batches|filesrepo):\w+": OPERATORS,
}
SAMPLES = {"uuid": str(uuid.uuid4()), "int": "1", "path": "1", "str": "1", "slug": "1", None: "1"}


@dataclass
class Route:
    name: str
    url: str

    @property
    def groups(self):
        found = [groups for pattern, groups in ALLOWED.items() if re.fullmatch(pattern, self.name)]
        assert found, f"Say in ALLOWED who may use {self.name}"
        return found[0]


def routes(patterns=None, prefix="/", namespace=""):
    for each in get_resolver().url_patterns if patterns is None else patterns:
        part = re.sub(r"\^\(\?P<app_label>(\w+).*", r"\1/", str(each.pattern))
        url = prefix + re.sub(r"<(?:(\w+):)?\w+>", lambda match: SAMPLES[match[1]], part)
        if isinstance(each, URLResolver):
            yield from routes(each.url_patterns, url, f"{each.namespace}:" if each.namespace else namespace)
        # The stock admin's nameless route only redirects to the one that it stands for.
        elif each.name or namespace != "admin:":
            yield Route(f"{namespace}{each.name or each.callback.__name__}" if url != "/" else "", url)


def guarded():
    return [route for route in routes() if route.name not in PUBLIC and not OWN.fullmatch(route.name)]


def refused(client, route):
    """Any answer but 403, even a 404 or a 405, means that the guard let the request through."""
    return all(client.generic(method, route.url).status_code == 403 for method in ("GET", "POST"))


@pytest.fixture
def template(db):
    """The stock admin looks for the row before it checks the permission."""
    return apps.get_model("onboarding.Template").objects.create(pk=1, name="Varejo", platform_template="11")


def test_the_walk_reaches_each_view():
    assert len(guarded()) > 50
    assert [r.name for r in guarded() if resolve(r.url).view_name != r.name] == []


@pytest.mark.parametrize("method", ["GET", "POST", "PATCH", "DELETE"])
def test_an_anonymous_visitor_is_sent_to_sign_in(client, db, method):
    answers = {r.name: client.generic(method, r.url) for r in routes() if r.name not in PUBLIC | {"admin:logout"}}

    assert [name for name, each in answers.items() if not each.get("Location", "").startswith("/admin/login/")] == []


def test_a_password_alone_opens_only_the_set_up_of_an_app(admin_client, settings):
    settings.REQUIRE_TOTP = True

    others = {r.name for r in routes() if admin_client.get(r.url).get("Location") != "/admin/account/app/"}

    assert others == {"mfa_activate_totp", "account_reauthenticate", "admin:logout", "set_language", "healthz"}


@pytest.mark.parametrize("group", [None, *sorted(EVERYONE)])
def test_each_group_reaches_what_it_should_and_nothing_else(person, signed_in, template, sandbox, group):
    client = signed_in(person("ana", *filter(None, [group])))

    reached = {route.name for route in guarded() if not refused(client, route)}

    assert reached == {route.name for route in guarded() if group in route.groups}


class Targets(HTMLParser):
    """Where a page's links, forms and buttons lead."""

    def __init__(self, page):
        super().__init__()
        self.links, self.posts = set(), set()
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.links |= {attrs["href"]} if tag == "a" and "href" in attrs else set()
        self.posts |= {attrs[name] for name in ("action", "formaction", "data-reveal", "hx-post") if attrs.get(name)}


@pytest.mark.parametrize("group", sorted(EVERYONE))
def test_no_page_offers_what_the_person_may_not_do(
    person, signed_in, admin_client, sandbox, retail, shared_agent, group
):
    tenant = onboard("Dedicated", "1", retail, variables={"API_KEY": "key"})
    for public in (True, False):
        sandbox.add_file(int(tenant.platform_id), f"{public}.csv", public=public)
    admin_client.post(f"/admin/filesrepo/tenant/{tenant.pk}/refresh/")
    onboard("Failed", "2", 66)
    onboard("Acme", "3", agent=shared_agent)
    client, waiting, seen, offered = signed_in(person("ana", group)), ["/admin/"], set(), set()

    while waiting:
        answer = client.get(url := waiting.pop(), follow=True)
        assert answer.status_code == 200, url
        found = Targets("" if answer.streaming else answer.text)
        paths = {link: urlsplit(urljoin(url, link)) for link in found.links | found.posts}
        paths = {link: where.path for link, where in paths.items() if not where.netloc}
        offered |= {resolve(path).view_name for path in paths.values()}
        # Pages that open a draft would never end.
        fresh = {path for link, path in paths.items() if link in found.links and not re.search(r"\w{8}-\w{4}-", path)}
        waiting += fresh - seen
        seen |= fresh

    assert {"admin:onboarding_tenant_change", "admin:filesrepo_file_change"} <= offered
    assert [route.name for route in guarded() if route.name in offered and group not in route.groups] == []


def test_no_list_can_be_filtered_or_searched_by_a_secret(admin_client):
    probes = [("auth.User", "password__startswith"), ("onboarding.Tenant", "token_fingerprint__startswith")]
    probes += [("onboarding.Tenant", name) for name in ("agent__token__isnull", "owner__password__gt")]
    for model in admin.site._registry:
        secret = [field.name for field in model._meta.fields if isinstance(field, EncryptedField)]
        probes += [(model._meta.label, f"{name}{how}") for name in secret for how in ("", "__isnull", "__startswith")]
        assert not {*secret, "password"} & set(admin.site.get_model_admin(model).search_fields)

    for label, lookup in probes:
        url = f"/admin/{label.lower().replace('.', '/')}/"
        assert admin_client.get(url, {lookup: "1"}).status_code == 400, (label, lookup)


def test_every_post_needs_the_csrf_token(admin_user):
    client = Client(enforce_csrf_checks=True)
    client.force_login(admin_user)

    assert [route.name for route in routes() if client.post(route.url).status_code != 403] == []
