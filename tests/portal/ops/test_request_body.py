"""A body that is read straight from its socket is the one that gunicorn would have given."""

import random
import socket
import sys
import threading

import pytest
from gunicorn.config import Config
from gunicorn.http import RequestParser

from portal.ops import request_body

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere gunicorn's own reader is used.")
BLOCK = request_body.MIN_BLOCK


@pytest.fixture
def connect():
    """Send some bytes, and return the sender's socket and the server's parser."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as sender:
        accepted, address = server.accept()

        def send(content):
            threading.Thread(target=sender.sendall, args=[content], daemon=True).start()
            return sender, RequestParser(Config(), accepted, address)

        with accepted:
            accepted.settimeout(10)
            yield send


def head(length):
    return f"PATCH / HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


def next_body(parser):
    request = next(parser)
    request_body.read_directly(None, request)
    assert isinstance(request.body, request_body.DirectBody)
    return request.body


@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_reads_gives_the_body_and_leaves_the_next_request_whole(connect, seed):
    dice = random.Random(seed)
    content = dice.randbytes(dice.randrange(6 << 20))
    _sender, parser = connect(head(len(content)) + content + head(4) + b"next")
    body, position = next_body(parser), 0
    # Some leave the rest for gunicorn to drain.
    while position < len(content) and dice.random() > 0.03:
        size = dice.choice([1, 5000, BLOCK, BLOCK, 300_000, 1 << 20, 1 << 20, (1 << 20) + 1])
        assert body.read(size) == content[position : position + size]
        position += size
    assert next_body(parser).read() == b"next"


def test_a_sender_who_leaves_gives_what_had_arrived(connect):
    sender, parser = connect(head(2 * BLOCK) + b"begun")
    body = next_body(parser)
    sender.shutdown(socket.SHUT_WR)
    assert (body.read(BLOCK), body.read(BLOCK)) == (b"begun", b"")


def test_a_silent_sender_times_out_and_its_connection_is_not_used_again(connect, monkeypatch):
    monkeypatch.setattr(request_body, "MAX_WAIT_MS", 1)
    sender, parser = connect(head(BLOCK))
    body = next_body(parser)
    parser.unreader.sock.settimeout(0.01)
    with pytest.raises(TimeoutError):
        body.read(BLOCK)
    sender.sendall(bytes(BLOCK))
    assert not parser.finish_body()
