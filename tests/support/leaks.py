"""Looks for planted secrets wherever a running portal could have left them."""

import base64
import contextlib
import subprocess
import threading
import time

import redis

from tests.support.servers import program


def spellings(secret):
    """In clear, and in base64 at each alignment, as a broker message would hold it."""
    raw = secret.encode()
    return [raw, *(base64.b64encode(raw[start:])[:-4] for start in range(3))]


def stored(stack):
    """The data folder, the console's output and, if there is one, the PostgreSQL database."""
    places = {}
    for path in filter(lambda path: path.is_file(), stack.folder.rglob("*")):
        with contextlib.suppress(FileNotFoundError):
            places[str(path)] = path.read_bytes()
    if url := stack.env.get("DATABASE_URL"):
        places["PostgreSQL"] = subprocess.check_output([program("pg_dump"), url])
    return places


def find(secrets, places):
    return [
        (secret, place)
        for secret in secrets
        for place, content in places.items()
        if any(spelling in content for spelling in spellings(secret))
    ]


@contextlib.contextmanager
def overhearing(url):
    """Collect every command that a Redis server receives, across its restarts."""
    heard, done = bytearray(), threading.Event()

    def listen():
        while url and not done.is_set():
            with contextlib.suppress(redis.RedisError, OSError), redis.from_url(url).monitor() as monitor:
                while not done.is_set():
                    if monitor.connection.can_read(0.1):
                        heard.extend(monitor.next_command()["command"].encode())
            time.sleep(0.1)

    threading.Thread(target=listen, daemon=True).start()
    try:
        yield heard
    finally:
        done.set()
