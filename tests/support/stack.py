"""The real product in child processes, as an operator runs it. Tests and benchmarks drive it from outside."""

import contextlib
import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import requests

from portal.sandbox.control import Sandbox
from tests.support.servers import free_port, succeeds, wait_for

ROOT = Path(__file__).parents[2]
IMPATIENT = {"DJANGO_SETTINGS_MODULE": "tests.support.impatient_settings"}


class Stack:
    """Without `env`: SQLite, the embedded broker, and the seeded sandbox that `up` starts."""

    def __init__(self, folder, **env):
        self.folder, self.port, self.password = Path(folder), free_port(), None
        self.folder.mkdir(parents=True, exist_ok=True)
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = self.folder / "console.log"
        self.data = self.folder / "var"
        ours = ("PORTAL_", "HORUSBI_", "DJANGO_", "DATABASE_URL", "REDIS_URL", "EMAIL_", "LANG", "LC_")
        # Without cached bytecode every command would start several times slower than a user's does.
        ours += ("PYTHONDONTWRITEBYTECODE",)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        self.env |= {"PYTHONPATH": str(ROOT), "PYTHONUTF8": "1", "PORTAL_SETTINGS_FILE": os.devnull, **env}
        self.processes, self.evaluators, self.idle_evaluators = [], [], {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        for evaluator in self.evaluators:
            with evaluator:
                os.killpg(evaluator.pid, signal.SIGKILL)

    def use_database(self, migrated):
        """Start from a copy of this SQLite file, to save the seconds that migrating takes."""
        self.data.mkdir(mode=0o700, exist_ok=True)
        (self.data / "sandbox").mkdir(mode=0o700)
        shutil.copy(migrated, self.data / "sandbox")
        return self

    def command(self, *arguments):
        if arguments[0] == "celery":
            return [sys.executable, "-m", "celery", "-A", "portal", *map(str, arguments[1:])]
        return [sys.executable, str(ROOT / "manage.py"), *map(str, arguments)]

    def manage(self, *arguments, timeout=120, **env):
        options = {"cwd": self.folder, "env": self.env | env, "capture_output": True, "text": True, "timeout": timeout}
        return subprocess.run(self.command(*arguments), stdin=subprocess.DEVNULL, **options)

    def evaluate(self, code, timeout=600):
        """Run code in the product's shell, with models imported, and return what it assigns to `result`."""
        script = f"result = None\n{textwrap.dedent(code)}\nimport json; print(json.dumps(result, default=str))"
        idle = self.idle_evaluators.setdefault(json.dumps(self.env), [])
        try:
            evaluator = idle.pop()
        except IndexError:
            evaluator = self._start_evaluator()
        print(json.dumps(script), file=evaluator.stdin, flush=True)
        assert select.select([evaluator.stdout], [], [], timeout)[0], f"No answer in {timeout} s"
        answer = json.loads(evaluator.stdout.readline())
        idle.append(evaluator)
        assert "error" not in answer, answer["error"]
        return answer["result"]

    def _start_evaluator(self):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
        command = [sys.executable, "-m", "tests.support.evaluator"]
        self.evaluators.append(evaluator := subprocess.Popen(command, cwd=self.folder, env=self.env, **options))
        return evaluator

    def spawn(self, *arguments):
        with self.log.open("a") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
            self.processes.append(psutil.Popen(self.command(*arguments), cwd=self.folder, env=self.env, **options))
        return self.processes[-1]

    def up(self, *arguments, history=False):
        self.main = self.spawn("up", "--port", self.port, *arguments, *([] if history else ["--no-history"]))
        wait_for(lambda: self.main.poll() is not None or self.healthy(), 90, "the portal")
        assert self.main.poll() is None, self.log.read_text()
        if printed := re.search(r"Password: +(\S+)", self.log.read_text()):
            self.password = printed[1]
        return self

    def healthy(self):
        return succeeds(lambda: requests.get(f"{self.url}/healthz", timeout=5).raise_for_status())

    @property
    def sandbox(self):
        return Sandbox(self.env.get("HORUSBI_API_URL") or (self.data / "sandbox/platform/url").read_text())

    def workers(self, queues):
        """The worker processes that `up` or `worker` started for these queues."""
        names = self.evaluate(f"result = [worker.name for worker in Worker.objects.filter(queue__in={queues!r})]")
        pids = {int(name.rpartition(":")[2]) for name in names}
        return [process for process in self.family() if process.pid in pids]

    def worker(self, queue):
        return self.workers([queue])[-1]

    def family(self):
        found = []
        for process in self.processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [process, *process.children(recursive=True)] if process.poll() is None else []
        return found

    def stop(self):
        """As Ctrl-C or a service manager would."""
        self.main.terminate()
        return self.main.wait(30)

    def kill(self):
        family = self.family()
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        for process in self.processes:
            process.wait()
        wait_for(lambda: not any(map(_running, family)), what="the portal's processes to end")


def _running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
