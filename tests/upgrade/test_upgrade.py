"""Today's portal takes over what the first release wrote. That release's own code writes it, taken from git."""

import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path

import pytest

from portal.sandbox.control import running
from tests.support.stack import ROOT, Stack

pytestmark = pytest.mark.stack

FIRST_RELEASE = "9623725"
HERE = Path(__file__).parent
# Hashing passwords properly would take longer than everything else.
LAUNCH = """
import runpy, sys, django
django.setup()
django.conf.settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
runpy.run_path(sys.argv[1])
"""
IN_PLACE = ["sqlite", "postgresql"]
# The platform is as the backup left it, or has since had all of the backup's unfinished work done.
RESTORED, RESTORED_LATE = "backup into postgresql", "old backup into sqlite"

ROWS = ["c0", "c1", "c2", "c3", "c4", "c10", "c20"]
OPEN_REQUESTS = ["create", "create-cut", "create-lost", *ROWS]
IN_USE = ["finished", "uninstalled", "apply", "load", "load-cut", "read", "change"]
UPLOADED = ["stored.csv", "queued.csv", "upload-cut.csv", "small-1.csv", "small-2.csv", "half.csv", "failed.csv"]


def run_script(portal, script, code):
    """Run a script of this folder on one version's code, and return its warnings and errors."""
    command = [sys.executable, "-c", LAUNCH, HERE / script]
    env = portal.env | {"PYTHONPATH": str(code), "DJANGO_SETTINGS_MODULE": "portal.settings"}
    done = subprocess.run(command, cwd=portal.folder, env=env, capture_output=True, text=True, timeout=300)
    log = "\n".join(line for line in done.stderr.splitlines() if '"level": "INFO"' not in line)
    assert done.returncode == 0, log
    return log


def portal_in(folder, sandbox, database):
    settings = {"HORUSBI_API_URL": sandbox.url, "DATABASE_URL": database, "EMAIL_URL": f"filemail:///{folder}/mail"}
    return Stack(folder, PORTAL_ENCRYPTION_KEYS="dXBncmFkZS11cGdyYWRlLXVwZ3JhZGUtdXBncmFkZS0=", **settings)


def digest(text):
    return sha256(text.encode()).hexdigest()


@dataclass
class Outcome:
    """What the first release wrote, what today's portal showed, and what the platform ended up with."""

    folder: Path
    written: dict
    seen: dict
    log: str
    tenants: dict
    files: list
    calls: Counter
    tokens: tuple


@pytest.fixture(scope="module")
def write_old_data(tmp_path_factory, postgres):
    old_code = tmp_path_factory.mktemp("first-release")
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, "This test needs the repository's history: run `git fetch --unshallow`."
    subprocess.run(["tar", "-x", "-C", old_code], input=archive.stdout, check=True)
    # The old code controls today's sandbox with today's client, as `sandbox.control`.
    (old_code / "sandbox").symlink_to(ROOT / "portal/sandbox")

    @cache
    def write(vendor):
        folder = tmp_path_factory.mktemp("old")
        database = postgres.new_database() if vendor == "postgresql" else ""
        with running(folder / "platform", apply_seconds=0) as sandbox:
            run_script(portal_in(folder, sandbox, database), "write_old_data.py", old_code)
        return folder, database

    return write


@pytest.fixture(scope="module")
def upgrade(tmp_path_factory, postgres, write_old_data):
    """Runs each way of upgrading once, when a test first asks for it."""

    @cache
    def outcome_of(way):
        old, database = write_old_data(way if way in IN_PLACE else "sqlite")
        folder = tmp_path_factory.mktemp("new")
        left_behind = [] if way in IN_PLACE else ["var", "mail", "platform"]
        shutil.copytree(old, folder, ignore=shutil.ignore_patterns(*left_behind), dirs_exist_ok=True)
        if way == RESTORED:
            database = postgres.new_database()
            shutil.copytree(old / "platform", folder / "platform")
        elif way == RESTORED_LATE:
            shutil.copytree(outcome_of("sqlite").folder / "platform", folder / "platform")
        with running(folder / "platform", apply_seconds=0) as sandbox:
            portal = portal_in(folder, sandbox, database)
            done = portal.manage("migrate") if way in IN_PLACE else portal.manage("restore", "backup")
            assert done.returncode == 0, done.stderr
            log = run_script(portal, "carry_on.py", ROOT)
            tenants = {tenant.external_id: tenant for tenant in sandbox.tenants()}
            assert len(tenants) == len(sandbox.tenants())
            return Outcome(
                folder,
                *(json.loads((folder / f"{name}.json").read_text()) for name in ("written", "seen")),
                log,
                tenants,
                sandbox.files(tenants["adopted"].id),
                Counter(call.route for call in sandbox.calls()),
                (sandbox.tenant_token(tenants["finished"].id), sandbox.agent_token(tenants["finished"].agent_id)),
            )

    return outcome_of


@pytest.fixture(scope="module", params=[*IN_PLACE, RESTORED, RESTORED_LATE])
def upgraded(request, upgrade):
    return upgrade(request.param)


@pytest.fixture(scope="module", params=IN_PLACE)
def migrated(request, upgrade):
    return upgrade(request.param)


def test_an_old_database_asks_to_be_migrated_and_can_be_backed_up_first(write_old_data, tmp_path):
    shutil.copytree(write_old_data("sqlite")[0], tmp_path, dirs_exist_ok=True)
    with running(tmp_path / "platform") as sandbox:
        portal = portal_in(tmp_path, sandbox, "")

        assert "from an earlier version. Back it up, then run `migrate`" in portal.manage("sync").stderr
        assert portal.manage("backup", "before").returncode == 0
        restored = portal.manage("restore", "before", PORTAL_DATA_DIR=str(tmp_path / "again"))
        assert restored.returncode == 0, restored.stderr


def test_people_sign_in_as_before(upgraded):
    assert upgraded.seen["signed_in"] == {
        "with the app": "ana",
        "with a recovery code": "ana",
        "with the password alone": None,
        "Carla": "Carla",
        "carla": "carla",
        "BRUNO": "bruno",
    }
    assert upgraded.seen["importer_sees_batches"] == 200


def test_a_session_outlives_the_upgrade(migrated):
    assert migrated.seen["old_session_works"]


def test_secrets_decrypt(upgraded):
    assert (upgraded.seen["tenant_token"], upgraded.seen["agent_token"]) == upgraded.tokens
    assert upgraded.seen["link"] == upgraded.written["link"]["url"]
    sent = {name: upgraded.tenants[name].variables["API_KEY"] for name in ("create", "c20", "drafted")}
    typed = {"create": "first-secret-key", "c20": "sheet-secret-key", "drafted": "drafted-secret-key"}
    assert sent == {name: f"sha256:{digest(value)}" for name, value in typed.items()}
    assert upgraded.seen["kept_secrets"] == []


def test_every_page_opens_in_both_languages_and_nothing_crashes(upgraded):
    assert upgraded.seen["broken_pages"] == {"en": {}, "pt-br": {}}, upgraded.log
    assert "Traceback" not in upgraded.log


def test_history_is_still_translated(upgraded):
    history = upgraded.seen["history"]
    assert len(history) > 15
    assert [text for text in history if history[text] == text and re.search(r"\w \w", text)] == []
    assert upgraded.seen["unnamed_actions"] == []


def test_search_finds_old_rows(upgraded):
    by_name, files, by_cnpj = upgraded.seen["found"]
    assert (by_name, files) == (["Padaria São João"], ["Relatório de Março.pdf"])
    assert sorted(by_cnpj) == ["Padaria São João", "change", "create", "create-cut"]
    assert "load" in upgraded.seen["found_by_platform_id"]


def test_old_tenants_get_their_stage_dates(upgraded):
    tenants = upgraded.seen["filled_in"]
    dates = tenants["finished"]["dates"]
    assert list(dates) == ["requested", "provisioned", "agent_installed", "load_requested", "data_confirmed"]
    assert list(dates.values()) == sorted(dates.values())
    # The first release asked nobody to confirm the data, so that stage adds nothing to the lead time.
    assert dates["data_confirmed"] == dates["load_requested"]
    assert (list(tenants["load-cut"]["dates"]), tenants["adopted"]["dates"]) == (["requested", "provisioned"], {})
    # The second was left to the schedule.
    assert sorted(name for name in tenants if tenants[name]["finished"]) == ["finished", "read"]


def test_old_tenants_get_a_record_and_their_applied_template(upgraded):
    tenants = upgraded.seen["filled_in"]
    assert (tenants["finished"]["cnpj"], tenants["finished"]["owner"]) == ("11222333000181", "ana")
    expected = {"finished": "id:11", "load": "id:13", "c0": "default", "incomplete": "", "adopted": "", "create": ""}
    assert {name: tenants[name]["applied"] for name in expected} == expected


def test_a_finished_tenant_stays_finished(upgraded):
    assert "Nothing more is needed" in upgraded.seen["pages"]["finished"]
    assert "Padaria São João" not in upgraded.seen["worklist"]
    assert "Awaits its agent" in upgraded.seen["worklist"]


def test_every_request_ends_as_one_tenant_or_none(upgraded):
    expected = {
        **dict.fromkeys([*OPEN_REQUESTS, *IN_USE], "provisioned"),
        **dict.fromkeys(["adopted", "unseen"], "adopted"),
        **dict.fromkeys(["refused", "unmailed"], "refused"),
        **dict.fromkeys(["discarded", "discard"], "discarded"),
        "incomplete": "incomplete",
        "c11": "waiting",
    }
    assert {name: upgraded.seen["tenants"][name] for name in expected} == expected
    others = ["adopted", "unseen", "incomplete", "apply-cut", "drafted", "c30"]
    assert sorted(upgraded.tenants) == sorted([*OPEN_REQUESTS, *IN_USE, *others])
    assert {upgraded.tenants[name].applies for name in OPEN_REQUESTS} == {1}
    assert upgraded.seen["batches"][:3] == ["paused", "finished", "finished"]
    assert upgraded.seen["paused"] == ["clientes.csv"]


def test_unfinished_changes_to_tenants_are_made_once(migrated):
    tenants = migrated.tenants
    loads = {name: tenant.loads for name, tenant in tenants.items() if tenant.loads}
    assert loads == dict.fromkeys(["finished", "load", "load-cut", "create"], 1)
    # An old request cannot show that it is not from a backup, so a person decides on this one's first load.
    assert "first load may have run already" in migrated.seen["pages"]["create-cut"]
    assert (tenants["apply"].template_id, tenants["apply"].applies) == (11, 2)
    assert migrated.seen["applied"]["apply"] == migrated.seen["applied"]["create"] == "id:11"
    assert migrated.calls["POST /tenant/templates/apply"] == migrated.calls["PUT /tenants"] == 1
    assert tenants["change"].variables == {
        "API_KEY": f"sha256:{digest('second-secret-key')}",
        "CNPJ_EMPRESA": "11222333000181",
    }
    assert migrated.seen["variables_read"] == {"REGION": "set in HEC"}
    assert {migrated.seen["tenants"][name] for name in ("apply-cut", "drafted", "c30")} == {"provisioned"}
    # Nothing can tell whether the load that was cut off started.
    assert list(migrated.seen["failed_jobs"]) == ["load load-cut"], migrated.seen["failed_jobs"]


def test_unfinished_changes_to_files_are_made_once(migrated):
    untouched = ["Relatório de Março.pdf", "publish.csv", "unseen.csv"]
    expected = [(name, digest(f"new {name}"), 1) for name in UPLOADED] + [("replace.csv", digest("new replace.csv"), 2)]
    expected += [(name, digest(f"old {name}"), 1) for name in untouched]

    assert sorted((file.file_name, file.sha256, file.writes) for file in migrated.files) == sorted(expected)
    assert [file.file_name for file in migrated.files if file.public] == ["publish.csv"]
    assert migrated.seen["files"] == sorted(file.file_name for file in migrated.files)
    assert set(migrated.seen["uploads"].values()) == {"done"}
    assert migrated.seen["resumed_at"] == len("new ")


def test_waiting_mail_is_sent_once(migrated):
    mail = "".join(path.read_text() for path in (migrated.folder / "mail").iterdir())
    subjects = re.findall(r"^Subject: (.*?):", mail, re.MULTILINE)

    assert [subjects.count(about) for about in ("Unmailed", "#1 clientes.csv", "Acme")] == [1, 1, 1]


def test_a_restored_backup_stores_its_new_files_and_overwrites_nothing(upgrade):
    restored = upgrade(RESTORED)
    untouched = ["Relatório de Março.pdf", "publish.csv", "unseen.csv", "replace.csv", "delete.csv"]
    expected = [(name, digest(f"new {name}")) for name in UPLOADED]
    expected += [(name, digest(f"old {name}")) for name in untouched]

    assert sorted((file.file_name, file.sha256) for file in restored.files) == sorted(expected)
    assert not any(file.public for file in restored.files)
    assert restored.calls["POST /tenant/templates/apply"] == restored.calls["PUT /tenants"] == 0
    assert restored.tenants["load"].loads == 0
    assert "before the database was restored" in restored.seen["failed_jobs"]["change_variables change"]


def test_a_backup_restored_after_its_work_was_done_does_none_of_it_again(upgrade):
    before, after = upgrade("sqlite"), upgrade(RESTORED_LATE)

    assert after.tenants == before.tenants
    assert after.files == before.files
