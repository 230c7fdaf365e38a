"""What the portal assumes about allauth, so that an upgrade which breaks it fails here."""

import re

from allauth.mfa.models import Authenticator

from portal.accounts import adapters
from tests.portal.accounts.signing import give_password, key_on, set_up_app
from tests.support.stack import ROOT


def test_nothing_is_imported_from_its_internals():
    private = re.compile(r"^\s*(from|import) allauth.*\b(internal|_\w+)", re.MULTILINE)

    assert [path.name for path in (ROOT / "portal").rglob("*.py") if private.search(path.read_text())] == []


def test_the_adapters_override_only_public_methods_that_exist():
    for adapter in (adapters.AccountAdapter, adapters.MfaAdapter):
        ours = {name for name in vars(adapter) if not name.startswith("__")}
        assert ours <= {name for name in dir(adapter.__base__) if not name.startswith("_")}


def test_recovery_codes_can_be_read_from_their_authenticator(person, client):
    give_password(client, person("ana").username)
    set_up_app(client)

    assert len(Authenticator.objects.get(type="recovery_codes").wrap().get_unused_codes()) == 10


def test_the_key_of_a_removed_app_is_not_offered_again(person, client):
    give_password(client, person("ana").username)
    first = key_on(client.get("/admin/account/app/").text)
    set_up_app(client)
    client.post("/admin/account/app/remove/")

    assert key_on(client.get("/admin/account/app/").text) != first
