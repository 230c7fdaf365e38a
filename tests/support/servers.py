"""Throw-away Redis and PostgreSQL servers. As a script, runs a command with both."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psycopg
import redis

HINTS = {
    "redis-server": "apt-get install redis-server",
    "initdb": "apt-get install postgresql",
    "chromium": "apt-get install chromium",
    "nginx": "apt-get install nginx-light",
    "msgfmt": "apt-get install gettext",
    "minio": "micromamba create -p DIR -c conda-forge minio-server, then add DIR/bin to PATH",
}


class NotInstalled(Exception):
    pass


def program(name):
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    if path := shutil.which(name, path=os.pathsep.join([*debian, os.environ["PATH"], "/usr/sbin"])):
        return path
    raise NotInstalled(f"{name} is not installed ({HINTS.get(name, f'apt-get install {name}')})")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds=30, what=None):
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what or condition}")
        time.sleep(0.05)
    return value


def succeeds(call, errors=OSError):
    with contextlib.suppress(errors):
        call()
        return True
    return False


class Redis:
    """Keeps nothing on disk, so a restart loses every message."""

    def __init__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis(port=self.port, host="127.0.0.1", socket_timeout=2, retry=None)

    def start(self):
        command = [program("redis-server"), "--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=tempfile.gettempdir())
        wait_for(lambda: succeeds(self.client.ping, redis.RedisError), what="Redis")
        return self

    def kill(self, *_):
        self.process.kill()
        self.process.wait()

    __enter__, __exit__ = start, kill


class Postgres:
    def __init__(self, *, durable=False):
        self.durable = durable

    def __enter__(self):
        binaries = Path(program("initdb")).parent
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="horus-postgres-")), free_port()
        # PostgreSQL refuses to run as root.
        owner = {"user": "postgres"} if os.geteuid() == 0 else {}
        if owner:
            shutil.chown(self.folder, **owner)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": "/", **owner}
        initdb = [binaries / "initdb", "-U", "portal", "-A", "trust", "-E", "UTF8", "--locale=C", "-N", self.folder]
        subprocess.run(initdb, check=True, **quiet)
        options = ["-p", str(self.port), "-h", "127.0.0.1", "-k", "", *([] if self.durable else ["-F"])]
        self.process = subprocess.Popen([binaries / "postgres", "-D", self.folder, *options], **quiet)
        wait_for(lambda: succeeds(lambda: psycopg.connect(self.url()).close(), psycopg.Error), what="PostgreSQL")
        return self

    def url(self, name="postgres", user="portal"):
        return f"postgres://{user}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        """Its owner is no superuser, as in production."""
        name = f"portal_{uuid.uuid4().hex[:8]}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE USER {name}")
            connection.execute(f"CREATE DATABASE {name} OWNER {name}")
        return self.url(name, name)

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        shutil.rmtree(self.folder)


if __name__ == "__main__":
    try:
        with Postgres() as postgres, Redis() as broker:
            urls = {"TEST_DATABASE_URL": postgres.url(), "TEST_REDIS_URL": broker.url}
            sys.exit(subprocess.call(sys.argv[1:], env=os.environ | urls))
    except NotInstalled as reason:
        print(f"Skipped: {reason}")
        sys.exit(1 if os.environ.get("CI") else 0)
