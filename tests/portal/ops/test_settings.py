"""Where settings come from, and how a database follows its platform to a new address."""

import os
import re
import runpy
import sqlite3

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, call_command

from portal import environment
from portal.audit.models import Event
from portal.crypto import installation
from portal.crypto.models import Installation
from portal.sandbox.catalogue import CLIENT_TOKEN
from portal.upstream import findings
from portal.upstream.models import Finding
from tests.portal.ops.manual import block
from tests.support.work import onboard


@pytest.fixture
def host(tmp_path, monkeypatch):
    """An empty environment on a host that has a settings file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(environment, "HOST_SETTINGS_FILE", tmp_path / "horus.env")
    (tmp_path / "horus.env").write_text("HORUSBI_CLIENT_TOKEN=production\nDATABASE_URL=production\nEMAIL_FROM=host")
    return tmp_path


def test_a_command_reads_the_file_that_systemd_reads():
    assert re.search("EnvironmentFile=(.*)", block("[Service]"))[1] == str(environment.HOST_SETTINGS_FILE)


def test_the_hosts_file_fills_in_what_the_environment_and_dot_env_leave_out(host):
    os.environ["DATABASE_URL"] = "exported"
    (host / ".env").write_text("EMAIL_FROM=local")

    environment.load_files()

    found = [os.environ[name] for name in ("HORUSBI_CLIENT_TOKEN", "DATABASE_URL", "EMAIL_FROM")]
    assert found == ["production", "exported", "local"]


@pytest.mark.parametrize("name", ["PORTAL_DATA_DIR", "HORUSBI_CLIENT_TOKEN"])
def test_a_second_portal_on_the_host_inherits_nothing(host, name):
    os.environ[name] = "staging"

    environment.load_files()

    assert "DATABASE_URL" not in os.environ


def test_an_old_sqlite_stops_the_command(host, monkeypatch):
    os.environ["PORTAL_DATA_DIR"] = str(host / "var")
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))

    with pytest.raises(ImproperlyConfigured, match=r"SQLite is older than 3\.35"):
        runpy.run_path(environment.__file__.replace("environment.py", "settings.py"))


def test_an_unreadable_file_stops_the_command(host):
    (host / "horus.env").write_bytes(b"\xff")

    with pytest.raises(ImproperlyConfigured, match=r"horus\.env cannot be read"):
        environment.load_files()


@pytest.mark.stack
def test_migrate_says_which_database_and_platform(new_stack, postgres):
    url, file = postgres.new_database(), new_stack.folder / "horus.env"
    file.write_text(f"HORUSBI_CLIENT_TOKEN=hush\nHORUSBI_API_URL=http://127.0.0.1:9/v1\nDATABASE_URL={url}\n")

    production = new_stack.manage("migrate", "sessions", PORTAL_SETTINGS_FILE=str(file)).stdout
    sandbox = new_stack.manage("migrate", "sessions").stdout

    assert f"PostgreSQL database {url.rpartition('/')[2]} on 127.0.0.1, for http://127.0.0.1:9/v1." in production
    assert "sandbox/portal.sqlite3, for the sandbox (HORUSBI_CLIENT_TOKEN is not set)." in sandbox


@pytest.fixture
def moved(db, sandbox, settings):
    """A database with a tenant, whose settings now name its platform by another address."""
    settings.SANDBOX, settings.HORUSBI_CLIENT_TOKEN = False, CLIENT_TOKEN
    Installation.objects.all().delete()
    installation.verify()
    onboard()
    settings.HORUSBI_API_URL = sandbox.url.replace("127.0.0.1", "localhost")


def test_the_same_platform_is_accepted_at_a_new_address(moved, sandbox):
    with pytest.raises(ImproperlyConfigured, match="run `change_platform_url`"):
        installation.verify()

    Finding.objects.create(point=findings.PUT_MERGES, result="yes")
    call_command("change_platform_url")

    installation.verify()
    assert not findings.put_merges()
    assert Event.objects.get(action="portal.platform_moved").detail == {"former": sandbox.url}


def test_another_platform_is_refused_unless_forced(moved, sandbox):
    [ours] = sandbox.tenants()
    sandbox.reset()
    assert sandbox.add_tenant("Padaria Sol", "someone-else").id == ours.id

    with pytest.raises(CommandError, match="only 0 of the 1 tenants"):
        call_command("change_platform_url")
    assert Installation.objects.get().platform == sandbox.url

    call_command("change_platform_url", "--force")
    installation.verify()


def test_a_real_database_never_changes_to_the_sandbox(moved, settings):
    settings.SANDBOX = True

    with pytest.raises(CommandError, match="cannot change to the sandbox"):
        call_command("change_platform_url", "--force")
