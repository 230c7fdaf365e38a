"""One HTTP exchange, with its failures sorted. Nothing is repeated here: only a job may do that."""

import contextlib
import functools
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.cookiejar import DefaultCookiePolicy
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection

from .errors import NotSent, UnknownOutcome

CONNECT_TIMEOUT = 10
BLOCK_SIZE = 1 << 20
LONGEST_ANSWER = 256 << 20
# Routers forget a connection that stays silent while a template is applied.
KEEPALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), 30)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPINTVL")
    if hasattr(socket, name)
]

_thread = threading.local()


class _Adapter(HTTPAdapter):
    def init_poolmanager(self, *args: Any, **kwargs: Any) -> None:
        options = [*HTTPConnection.default_socket_options, *KEEPALIVE]
        super().init_poolmanager(*args, **kwargs, socket_options=options, blocksize=BLOCK_SIZE)


@contextlib.contextmanager
def _session(fresh: bool) -> Iterator[requests.Session]:
    session = None if fresh else getattr(_thread, "session", None)
    if session is None:
        session = requests.Session()
        # `_environment` reads the proxy and certificate variables once, not on every call; .netrc is never read.
        session.trust_env = False
        session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        session.mount("https://", _Adapter())
        session.mount("http://", _Adapter())
    if fresh:
        with session:
            yield session
    else:
        _thread.session = session
        yield session


@functools.lru_cache
def _environment(scheme: str, host: str) -> dict[str, Any]:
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
    """`fresh` opens a new connection: on a reused one, a close by the server looks like a lost answer."""
    headers = (headers or {}) | ({"Authorization": f"Bearer {token}"} if token else {})
    options = {"headers": headers, "timeout": (send_timeout, timeout), "allow_redirects": False}
    options |= _environment(*urlsplit(url)[:2])
    try:
        with _session(fresh) as session, session.request(method, url, **options, **content) as response:  # type: ignore[arg-type]
            body = _read(response, time.monotonic() + timeout)
            return Answer(response.status_code, body, _retry_after(response), response.headers.get("Date"))
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        failure = _sort(error)
    # Raised out here so that the library's error, which quotes the URL, is not chained to it.
    raise failure


def _read(response: requests.Response, deadline: float) -> bytes:
    body = bytearray()
    while block := response.raw.read1(BLOCK_SIZE, decode_content=True):
        body += block
        if time.monotonic() > deadline or len(body) > LONGEST_ANSWER:
            raise UnknownOutcome("the answer did not end")
    return bytes(body)


def _retry_after(response: requests.Response) -> float | None:
    with contextlib.suppress(KeyError, urllib3.exceptions.InvalidHeader):
        return urllib3.Retry().parse_retry_after(response.headers["Retry-After"])
    return None


def _sort(error: Exception) -> NotSent | UnknownOutcome:
    reason = getattr(error.args[0], "reason", None) if error.args else None
    if isinstance(reason, urllib3.exceptions.ProxyError):
        reason = reason.original_error
    if isinstance(reason, urllib3.exceptions.NameResolutionError):
        return NotSent("unknown host")
    if isinstance(reason, urllib3.exceptions.ConnectTimeoutError):
        return NotSent("no connection")
    if isinstance(reason, urllib3.exceptions.SSLError) and isinstance(reason.args[0], ssl.SSLCertVerificationError):
        return NotSent("untrusted certificate")
    timed_out = isinstance(error, requests.Timeout | urllib3.exceptions.TimeoutError)
    return UnknownOutcome("time-out" if timed_out else "connection lost")
