"""Arrange, disturb and inspect a running sandbox, from tests, benchmarks and the demo seed."""

import base64
import json
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .catalogue import CLIENT_TOKEN, DEFAULT_TEMPLATE
from .records import Call, File, Tenant

ALWAYS = 10**9


class SandboxError(Exception):
    """The sandbox refused a control call, or did not start."""


class Sandbox:
    def __init__(self, api_url: str) -> None:
        self.url = api_url.strip().rstrip("/")
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def reset(self) -> None:
        """Wipe state, options, faults and the call log. Calls still in flight are cut off."""
        self._call("reset")

    def configure(self, **options: Any) -> None:
        self._call("configure", **options)

    def fault(self, route: str, kind: str, **details: Any) -> None:
        """Spoil the next call on a route. `details` are the other fields of `faults.Fault`, such as `times`."""
        self._call("fault", route=route, kind=kind, **details)

    def outage(self, kind: str = "html", *, status: int = 503, tenant_id: int | str | None = None) -> None:
        """Spoil every call, or every call with one tenant's token, until `clear_faults`."""
        self.fault("*", kind, times=ALWAYS, status=status, tenant_id=tenant_id and int(tenant_id))

    def clear_faults(self) -> None:
        """End the scripted faults. Calls that hang are cut off."""
        self._call("clear_faults")

    def drop_next_answer(self, route: str) -> None:
        self.fault(route, "drop_after")

    def chaos(self, seed: int, odds: dict[str, dict[str, float]], *, seconds: float = 0) -> None:
        """Spoil calls at random, by `{route: {kind: probability}}`. Empty odds end the campaign."""
        self._call("chaos", seed=seed, odds=odds, seconds=seconds)

    def tenants(self) -> list[Tenant]:
        return [Tenant(**tenant) for tenant in self._call("list_tenants")]

    def tenant_token(self, tenant_id: int) -> str:
        return self._call("token", kind="tenant", owner_id=int(tenant_id))

    def agent_token(self, agent_id: int) -> str:
        return self._call("token", kind="agent", owner_id=int(agent_id))

    def files(self, tenant_id: int, *, everything: bool = False) -> list[File]:
        """Oldest first. `everything` adds reservations and deleted files."""
        return [File(**file) for file in self._call("list_files", tenant_id=int(tenant_id), everything=everything)]

    def calls(self, route: str | None = None) -> list[Call]:
        return [Call(**call) for call in self._call("calls", route=route)]

    def peak_in_flight(self, route: str) -> int:
        return self._call("peak_in_flight", route=route)

    def add_tenant(
        self,
        nome: str,
        external_id: str | None = None,
        *,
        template_id: int | None = DEFAULT_TEMPLATE,
        shared: bool = False,
        variables: Any = None,
        **fields: Any,
    ) -> Tenant:
        """A tenant made a day ago. `variables` takes either API form; `fields` are those of `Tenant`."""
        fields |= {"template_id": template_id, "shared": shared, "variables": variables}
        return Tenant(**self._call("add_tenant", nome=nome, external_id=external_id, **fields))

    def add_tenants(self, count: int, *, files: int = 0) -> None:
        """Add "Cliente 0" and up, with external ids c-0 and up, each with this many files."""
        self._call("add_tenants", count=count, files=files)

    def edit_tenant(self, tenant_id: int, **fields: Any) -> Tenant:
        """Set fields of `Tenant`. `variables` takes either API form, and is merged."""
        return Tenant(**self._call("edit_tenant", tenant_id=int(tenant_id), **fields))

    def install_agent(self, agent_id: int) -> None:
        self._call("install_agent", agent_id=agent_id)

    def add_file(
        self,
        tenant_id: int,
        name: str,
        content: bytes = b"",
        origin: str = "api",
        public: bool | None = None,
        referenced: bool = False,
        user: str | None = None,
    ) -> File:
        """`public=None` follows the origin; `referenced` trips the writeback guard; `user` is the uploader's name."""
        details = {"origin": origin, "public": public, "referenced": referenced, "user": user}
        encoded = base64.b64encode(content).decode()
        return File(**self._call("add_file", tenant_id=int(tenant_id), name=name, content=encoded, **details))

    def add_files(self, tenant_id: int, count: int) -> None:
        """Add private files of 1,024 zeros, named arquivo-000000.csv and up."""
        self._call("add_files", tenant_id=int(tenant_id), count=count)

    def remove_file(self, file_id: str) -> None:
        self._call("remove_file", file_id=str(file_id))

    def reap(self) -> None:
        """Purge deleted files and every unconfirmed reservation now."""
        self._call("reap")

    def advance_clock(self, seconds: float) -> None:
        self._call("advance_clock", seconds=seconds)

    def _call(self, action: str, /, **arguments: Any) -> Any:
        request = urllib.request.Request(
            f"{self.url.removesuffix('/v1')}/_sandbox/{action}",
            data=json.dumps(arguments).encode(),
            headers={"Authorization": f"Bearer {CLIENT_TOKEN}", "Content-Type": "application/json"},
        )
        try:
            with self._opener.open(request, timeout=300) as response:
                return json.load(response)["data"]
        except urllib.error.HTTPError as error:
            with error:
                raise SandboxError(json.load(error)["message"]) from None


@contextmanager
def running(directory: Path, **serve_options: float) -> Iterator[Sandbox]:
    """Run a sandbox as a child process. Takes the options of `server.serve`."""
    directory = Path(directory).resolve()
    address = directory / "url"
    address.unlink(missing_ok=True)
    command = [sys.executable, "-m", "portal.sandbox", f"--dir={directory}"]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in serve_options.items()]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdin=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 30
            while not address.exists():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SandboxError("The sandbox did not start.")
                time.sleep(0.01)
            yield Sandbox(address.read_text())
        finally:
            process.terminate()
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.kill()
