"""The campaign's restore: a backup is taken during a batch and a replacement, and put back after both have ended."""

import shutil
import subprocess
import tempfile
from hashlib import sha256
from pathlib import Path

from tests.campaign.tenants import import_sheet
from tests.support.servers import program, wait_for
from tests.support.uploads import add_tenants


def prepare(stack):
    """Make the tenant whose file is replaced, and return its id on the platform."""
    [(_pk, platform_id)] = add_tenants(stack, "restored")
    stack.sandbox.add_file(platform_id, "prices.csv", b"sunday")
    return platform_id


def restore_during_a_batch(stack, postgres, platform_id, wishes, settle):
    """Leaves the restored portal running, with its work done. Returns the faults found among the files."""
    sandbox = stack.sandbox
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Monday's replacement is still unfinished in the backup.
        sandbox.fault("POST /tenant/files/upload", "hang", tenant_id=platform_id)
        _replace(stack, folder, b"monday")
        created = len(sandbox.tenants())
        import_sheet(stack, wishes)
        wait_for(lambda: len(sandbox.tenants()) > created, 120, "the batch to start")
        _back_up(stack, folder)
        sandbox.clear_faults()
        settle()
        _replace(stack, folder, b"friday")
        settle()

        stack.kill()
        _restore(stack, postgres, folder)
    stack.up()
    settle()
    stored = [file.sha256 for file in sandbox.files(platform_id)]
    return {"overwritten files": int(stored != [sha256(b"friday").hexdigest()])}


def _replace(stack, folder, content):
    """The command checks names on the platform first, so under these faults a person may have to run it again."""
    (folder / "prices.csv").write_bytes(content)
    wait_for(lambda: stack.manage("upload", "restored", folder / "prices.csv", "--replace").returncode == 0, 120)


def _back_up(stack, folder):
    if url := stack.env.get("DATABASE_URL"):
        subprocess.run([program("pg_dump"), "--format=custom", f"--file={folder / 'dump'}", url], check=True)
        shutil.copytree(stack.data / "sandbox/spool", folder / "spool")
    else:
        assert stack.manage("backup", folder / "backup").returncode == 0


def _restore(stack, postgres, folder):
    stack.data = stack.folder / "restored"
    stack.env["PORTAL_DATA_DIR"] = str(stack.data)
    if "DATABASE_URL" in stack.env:
        url = stack.env["DATABASE_URL"] = postgres.new_database()
        subprocess.run([program("pg_restore"), "--no-owner", f"--dbname={url}", folder / "dump"], check=True)
        shutil.copytree(folder / "spool", stack.data / "sandbox/spool")
    else:
        done = stack.manage("restore", folder / "backup")
        assert done.returncode == 0, done.stderr
