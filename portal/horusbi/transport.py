"""One HTTP exchange, with its failures sorted. Nothing is repeated here: only a job may do that."""

import contextlib
import functools
import re
import socket
import ssl
import threading
import time
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.utils import default_headers
from urllib3.connection import HTTPConnection

from .errors import NotSent, UnknownOutcome

NO_CONNECTION = "no connection"
CONNECT_TIMEOUT = 10
BLOCK_SIZE = 1 << 20
MAX_RESPONSE_BYTES = 256 << 20
# Routers forget a connection that stays silent while a template is applied.
KEEPALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), 30)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPINTVL")
    if hasattr(socket, name)
]

_thread = threading.local()


class _Connection(HTTPConnection):
    """Raises NotSent for whatever fails before the request: the name, the socket, a proxy's tunnel, the handshake."""

    def connect(self) -> None:
        try:
            return super().connect()
        except (OSError, ValueError, HTTPException, urllib3.exceptions.HTTPError) as error:
            cause = self._describe(error)
        # Neither library knows this error, so both let it through.
        raise NotSent(cause)

    def _describe(self, error: Exception) -> str:
        through = " through the proxy" if self.proxy else ""
        if isinstance(error, urllib3.exceptions.NameResolutionError):
            return "unknown proxy host" if self.proxy else "unknown host"
        if isinstance(error, ssl.SSLCertVerificationError):
            return "untrusted certificate"
        if isinstance(error, ssl.SSLError):
            return f"TLS handshake failed{through}"
        if refused := re.match(r"Tunnel connection failed: (\d+)", str(error)):
            return f"the proxy answered HTTP {refused[1]}"
        return f"{NO_CONNECTION}{through}"


@functools.cache
def _connection_class(usual: type[HTTPConnection]) -> type[HTTPConnection]:
    return _Connection if usual is HTTPConnection else type(usual.__name__, (_Connection, usual), {})


class _Adapter(HTTPAdapter):
    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        """Set up the pool for a request. Direct and proxied requests both pass here."""
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        pool.ConnectionCls = _connection_class(type(pool).ConnectionCls)
        pool.conn_kw |= {
            "socket_options": [*HTTPConnection.default_socket_options, *KEEPALIVE],
            "blocksize": BLOCK_SIZE,
        }
        return pool


def _adapter(fresh: bool) -> contextlib.AbstractContextManager[_Adapter]:
    """This thread's connections, or a new one. With no `Session`, there are no cookies, redirects or .netrc."""
    if fresh:
        return contextlib.closing(_Adapter())
    if not hasattr(_thread, "adapter"):
        _thread.adapter = _Adapter()
    return contextlib.nullcontext(_thread.adapter)


@functools.lru_cache
def _environment(scheme: str, host: str) -> dict[str, Any]:
    """The proxy and certificate variables, as options for sending."""
    return dict(requests.Session().merge_environment_settings(f"{scheme}://{host}/", {}, True, None, None))


@dataclass
class Answer:
    status: int
    body: bytes = field(repr=False)
    retry_after: float | None
    # The Date header: the time by the server's own clock.
    date: str | None


def exchange(
    method: str,
    url: str,
    *,
    token: str | None,
    timeout: float,
    send_timeout: float = CONNECT_TIMEOUT,
    fresh: bool = False,
    headers: dict[str, str] | None = None,
    **content: Any,
) -> Answer:
    """Send one request. `fresh` opens a new connection: on a reused one, a close looks like a lost answer."""
    headers = {**default_headers(), **(headers or {}), **({"Authorization": f"Bearer {token}"} if token else {})}
    options = {"timeout": (send_timeout, timeout), **_environment(*urlsplit(url)[:2])}
    try:
        request = requests.Request(method, url, headers, **content).prepare()
        with _adapter(fresh) as adapter, adapter.send(request, **options) as response:
            body = _read(response, time.monotonic() + timeout)
            return Answer(response.status_code, body, _retry_after(response), response.headers.get("Date"))
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        timed_out = isinstance(error, requests.Timeout | urllib3.exceptions.TimeoutError)
    # Raised out here so that the library's error, which quotes the URL, is not chained to it.
    raise UnknownOutcome("time-out" if timed_out else "connection lost")


def _read(response: requests.Response, deadline: float) -> bytes:
    body = bytearray()
    while block := response.raw.read1(BLOCK_SIZE, decode_content=True):
        body += block
        if time.monotonic() > deadline or len(body) > MAX_RESPONSE_BYTES:
            raise UnknownOutcome("the answer did not end")
    return bytes(body)


def _retry_after(response: requests.Response) -> float | None:
    with contextlib.suppress(KeyError, urllib3.exceptions.InvalidHeader):
        return urllib3.Retry().parse_retry_after(response.headers["Retry-After"])
    return None
