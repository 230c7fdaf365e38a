import io
import os
from contextlib import contextmanager

import pytest
from allauth.mfa.models import Authenticator
from allauth.mfa.recovery_codes.internal.auth import RecoveryCodes
from allauth.mfa.totp.internal.auth import TOTP
from cryptography.fernet import Fernet
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, call_command
from django.db import connection
from django.utils import timezone

from onboarding.models import Agent
from portal.audit.models import Event
from portal.crypto import installation, keys, rotation
from portal.crypto.models import Draft, Installation
from portal.jobs.models import Worker
from tests.portal.accounts.signing import code

pytestmark = pytest.mark.database
TOKENS = [f"agent-token-{number}" for number in range(rotation.CHUNK + 5)]
APP_KEY = "A" * 32


def rotate(*arguments):
    call_command("rotate_keys", *arguments, stdout=io.StringIO(), stderr=io.StringIO())


def tokens():
    return [agent.token for agent in Agent.objects.order_by("pk")]


@contextmanager
def before_an_agent_is_rewritten(number, happening):
    """Something happens just as the rotation's n-th write to an agent is about to reach the database."""
    writes = []

    def watch(execute, sql, *rest):
        if sql.startswith('UPDATE "onboarding_agent"'):
            writes.append(sql)
            if len(writes) == number:
                happening()
        return execute(sql, *rest)

    with connection.execute_wrapper(watch):
        yield


@pytest.fixture
def key_file(db, settings, tmp_path):
    settings.ENCRYPTION_KEYS, settings.ENCRYPTION_KEYS_FILE = None, tmp_path / "encryption.keys"
    installation.verify()
    Agent.objects.bulk_create(Agent(name=token, token=token) for token in TOKENS)
    return settings.ENCRYPTION_KEYS_FILE


def test_after_a_rotation_the_old_key_is_needed_for_nothing(key_file, admin_user):
    old = key_file.read_text()
    Draft.objects.create(owner=admin_user, content={"typed": "secret"})
    TOTP.activate(admin_user, APP_KEY)
    recovery = RecoveryCodes.activate(admin_user).get_unused_codes()

    rotate()
    assert old in key_file.read_text()
    rotate("--forget-old")

    assert old not in key_file.read_text()
    assert key_file.stat().st_mode & 0o777 == 0o600
    assert tokens() == TOKENS
    assert Draft.objects.get().content == {"typed": "secret"}
    assert Authenticator.objects.get(type="totp").wrap().validate_code(code(APP_KEY))
    assert Authenticator.objects.get(type="recovery_codes").wrap().get_unused_codes() == recovery
    assert installation.verify_if_claimed()
    assert Event.objects.filter(action="portal.keys_rotated", via="command").exists()


def test_a_rotation_keeps_the_key_file_s_place_owner_and_mode(key_file, tmp_path):
    (tmp_path / "secrets").mkdir()
    real = key_file.rename(tmp_path / "secrets/horus.keys")
    key_file.symlink_to(real)
    # Only root can give a file away.
    owner = os.getuid() or 4321
    os.chown(real, owner, -1)
    real.chmod(0o640)

    rotate()

    assert (key_file.is_symlink(), len(real.read_text().split())) == (True, 2)
    assert (real.stat().st_uid, real.stat().st_mode & 0o777) == (owner, 0o640)


def test_an_interrupted_rotation_loses_nothing_and_resumes_with_the_same_key(key_file):
    def interrupt():
        raise KeyboardInterrupt

    with before_an_agent_is_rewritten(rotation.CHUNK + 2, interrupt), pytest.raises(KeyboardInterrupt):
        rotate()
    halfway = keys.listed()
    assert tokens() == TOKENS

    rotate()

    assert keys.listed() == halfway
    key_file.write_text(halfway[0])
    assert tokens() == TOKENS


def test_a_value_written_during_a_rotation_is_kept(key_file):
    with before_an_agent_is_rewritten(1, lambda: Agent.objects.filter(name=TOKENS[3]).update(token="newer")):
        rotate()

    assert tokens()[3] == "newer"


def test_old_keys_are_not_dropped_while_a_value_cannot_be_read(key_file, settings):
    settings.ENCRYPTION_KEYS = Fernet.generate_key().decode()
    stray = Agent.objects.create(name="Stray", token="under another key")
    settings.ENCRYPTION_KEYS = None

    for arguments in ([], ["--forget-old"]):
        with pytest.raises(CommandError, match=f"No key opens onboarding.Agent {stray.pk}"):
            rotate(*arguments)

    assert len(keys.listed()) == 2


def test_keys_in_the_settings_are_rotated_only_once_the_portal_has_restarted(key_file, settings):
    old, new = key_file.read_text(), Fernet.generate_key().decode()
    Worker.objects.create(name="w", queue="tenants", threads=1, busy=0, seen_at=timezone.now())
    settings.ENCRYPTION_KEYS = old
    installation.note_start()
    with pytest.raises(CommandError, match="Put a new key first"):
        rotate()
    settings.ENCRYPTION_KEYS = f"{new},{old}"
    with pytest.raises(CommandError, match="Restart every process"):
        rotate()

    installation.note_start()
    with pytest.raises(CommandError, match="Restart every process"):
        rotate()

    Worker.objects.update(key=keys.current_fingerprint())
    rotate()

    settings.ENCRYPTION_KEYS = new
    assert tokens() == TOKENS


@pytest.mark.parametrize("canary", ["kept", "lost"])
def test_a_missing_key_is_never_replaced(key_file, canary):
    if canary == "lost":
        Installation.objects.all().delete()
    key_file.unlink()

    with pytest.raises(ImproperlyConfigured, match="The encryption key is missing"):
        installation.verify()

    assert not key_file.exists()
