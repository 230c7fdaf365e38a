"""What stops the portal from starting, and what an installed copy needs."""

import re
import shutil
import site
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from cryptography.fernet import Fernet

from tests.support.servers import free_port, program
from tests.support.stack import ROOT, Stack

pytestmark = pytest.mark.stack


@pytest.fixture(scope="module")
def in_use(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("portal")) as stack:
        assert stack.manage("migrate").returncode == 0
        assert stack.manage("createsuperuser", "ana").returncode == 0
        (stack.data / "sandbox/encryption.keys").unlink()
        yield stack


def start(stack, entry, **env):
    if entry != "wsgi":
        return stack.manage(entry, *(["--port", free_port()] if entry in ("up", "web") else []), timeout=60, **env)
    command = [sys.executable, "-c", "import portal.wsgi"]
    return subprocess.run(command, cwd=stack.folder, env=stack.env | env, capture_output=True, text=True)


def complaints(stack, cases):
    """The one line with which each (entry point, settings) fails. They start side by side, to save time."""
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda case: start(stack, case[0], **case[1]), cases))
    outputs = [(done.stdout + done.stderr).strip() for done in results]
    assert all(done.returncode for done in results) and not any("\n" in output for output in outputs), outputs
    return outputs


def test_a_missing_key_stops_every_entry_point_and_is_not_replaced(in_use):
    for line in complaints(in_use, [(entry, {}) for entry in ("up", "web", "worker", "beat", "migrate", "wsgi")]):
        assert "The encryption key is missing" in line
    assert not (in_use.data / "sandbox/encryption.keys").exists()


def test_other_mistakes_get_one_line_too(in_use):
    mistakes = [
        ("wsgi", {"PORTAL_ENCRYPTION_KEYS": Fernet.generate_key().decode()}, "No key in PORTAL_ENCRYPTION_KEYS opens"),
        ("migrate", {"PORTAL_ENCRYPTION_KEYS": "hush"}, "must hold Fernet keys"),
        ("migrate", {"DATABASE_URL": f"postgres://a:hush@127.0.0.1:{free_port()}/a"}, "The database does not answer"),
        ("wsgi", {"PORTAL_DATA_DIR": "elsewhere"}, "Run `migrate` first"),
        ("wsgi", {"PORTAL_PROXIES": "0.0.0.0/0"}, "PORTAL_PROXIES must be"),
        ("web", {"PORTAL_SECRET_KEY": "hush"}, "PORTAL_SECRET_KEY must be"),
        ("web", {"PORTAL_URL": "https://portal.example.com/hush"}, "PORTAL_URL must be"),
        ("migrate", {"DATABASE_URL": "postgres://a:1/hush@127.0.0.1/a"}, "percent-encoded"),
        ("migrate", {"REDIS_URL": "redis://:1#hush@127.0.0.1/0"}, "percent-encoded"),
        ("migrate", {"PORTAL_SETTINGS_FILE": "absent.env"}, "The settings file absent.env cannot be read"),
    ]

    for line, (*_, words) in zip(complaints(in_use, mistakes), mistakes, strict=True):
        assert words in line
        assert "hush" not in line


def test_the_deployment_check_is_clean_with_a_public_address(stack):
    done = stack.manage("check", "--deploy", "--fail-level", "WARNING", PORTAL_URL="https://portal.example.com")

    assert "no issues (2 silenced)" in done.stdout, done.stderr


def test_a_second_portal_or_sandbox_on_one_folder_is_refused_and_the_first_carries_on(stack):
    stack.up("--apply-seconds", 0)
    sandbox_url = stack.sandbox.url

    for command in ("up", "sandbox"):
        done = stack.manage(command, "--port", free_port(), timeout=60)
        assert done.returncode == 1
        assert "is already running" in done.stderr and f"(process {stack.main.pid})" in done.stderr

    assert stack.sandbox.url == sandbox_url
    assert stack.manage("doctor").returncode == 0
    stack.kill()
    assert stack.up().healthy()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that the test sees changes that are not committed."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("portal", "onboarding", "filesrepo", "templates"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = [program("git"), "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Source"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_outside_the_checkout(repository, tmp_path, source):
    # The dependencies, the build backend among them, are borrowed from this environment; the portal is not.
    venv.create(tmp_path / "venv", symlinks=True)
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    python, what = tmp_path / "venv/bin/python", f"git+file://{repository}"
    if source == "wheel":
        subprocess.run([python, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=repository, check=True)
        [what] = tmp_path.glob("*.whl")
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    subprocess.run([python, "-m", "pip", "install", *options, what], check=True)

    with Stack(tmp_path / "elsewhere") as stack:
        del stack.env["PYTHONPATH"]
        stack.command = lambda *arguments: [tmp_path / "venv/bin/horus-portal", *map(str, arguments)]
        [installed] = packages.glob("horus_portal-*.dist-info")
        version = stack.manage("--version").stdout.strip()
        assert installed.name == f"horus_portal-{version}.dist-info"
        assert re.search(r"^## (.+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == version
        stack.up()

        page = requests.get(stack.url, headers={"Accept-Language": "pt-BR"})
        assert "Nada daqui chega ao HorusBI" in page.text
        for path in ("portal/portal.css", "portal/icons.svg", "django_htmx/htmx-2.min.js"):
            assert requests.get(f"{stack.url}/static/{path}").status_code == 200
