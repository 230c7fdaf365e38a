"""Calls over TLS, directly and through HTTPS_PROXY: which failures are certain to have sent nothing."""

import contextlib
import os
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import BaseRequestHandler

import psutil
import pytest

from portal.horusbi import NotSent, UnknownOutcome
from portal.horusbi.transport import exchange
from tests.support.servers import certificate, free_port


class Platform(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.server.seen.append(self.path)
        if self.path == "/garble":
            os.write(self.connection.fileno(), b"These bytes are no TLS record.")
            self.close_connection = True
        else:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")


class Proxy(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.seen.append(self.client_address)
        if self.server.status:
            self.wfile.write(f"HTTP/1.1 {self.server.status} Whatever\r\n\r\n".encode())
        if self.server.status == 200:
            with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as onward:
                threading.Thread(target=relay, args=(onward, self.connection), daemon=True).start()
                relay(self.connection, onward)


def relay(source, target):
    with contextlib.suppress(OSError):
        while block := source.recv(65536):
            target.sendall(block)
        target.shutdown(socket.SHUT_WR)


class NoTls(BaseRequestHandler):
    def handle(self):
        self.request.recv(65536)
        self.request.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")


class HangsUp(BaseRequestHandler):
    pass


class Silent(BaseRequestHandler):
    def handle(self):
        while self.request.recv(65536):
            pass


@contextlib.contextmanager
def serving(handler, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        server.seen, server.url = [], f"https://localhost:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def no_other_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def platform(tmp_path, monkeypatch):
    pem, key = certificate(tmp_path)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(pem))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem, key)
    with serving(Platform, tls) as server:
        yield server


@pytest.fixture
def proxy(monkeypatch):
    with serving(Proxy) as server:
        server.status = 200
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{server.server_port}")
        yield server


@pytest.fixture(params=["direct", "proxy"])
def either_way(request):
    if request.param == "proxy":
        request.getfixturevalue("proxy")


def post(url, **options):
    return exchange("POST", url, token="a-token", timeout=10, **options)


def test_one_tunnel_serves_many_calls_and_has_tcp_keep_alive(platform, proxy):
    assert [post(platform.url).status for _ in range(3)] == [200] * 3

    [address] = proxy.seen
    [ours] = [each for each in psutil.Process().net_connections() if each.laddr == address]
    with socket.socket(fileno=os.dup(ours.fd)) as tunnel:
        assert tunnel.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


@pytest.mark.parametrize(
    ("status", "cause"), [(403, "HTTP 403"), (407, "HTTP 407"), (502, "HTTP 502"), (None, "through the proxy")]
)
def test_a_refused_tunnel_sent_nothing(platform, proxy, status, cause):
    proxy.status = status

    with pytest.raises(NotSent, match=cause):
        post(platform.url)
    assert platform.seen == []


def test_a_proxy_that_is_down_sent_nothing_and_its_password_is_not_quoted(platform, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://ana:hush@127.0.0.1:{free_port()}")

    with pytest.raises(NotSent, match=r"^no connection through the proxy$") as raised:
        post(platform.url)
    assert raised.value.__context__ is None


@pytest.mark.parametrize("handler", [NoTls, HangsUp, Silent])
def test_a_failed_handshake_sent_nothing(either_way, handler):
    with serving(handler) as server, pytest.raises(NotSent):
        post(server.url, send_timeout=0.3)


def test_a_certificate_for_another_name_sent_nothing(platform, either_way):
    with pytest.raises(NotSent, match="untrusted certificate"):
        post(platform.url.replace("localhost", "127.0.0.1"))
    assert platform.seen == []


def test_a_tls_error_after_the_request_is_an_unknown_outcome(platform, either_way):
    with pytest.raises(UnknownOutcome):
        post(f"{platform.url}/garble")
    assert platform.seen == ["/garble"]
