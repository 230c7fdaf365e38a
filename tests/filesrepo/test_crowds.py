"""Slow senders and hanging tenants hold up nobody else."""

import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from filesrepo.uploads import receiving, spool
from portal.core.messages import render_message
from portal.jobs.models import Job
from tests.support.servers import wait_for
from tests.support.uploads import Sender, add_tenants, stored
from tests.support.work import step

SLOW = 100_000


@contextmanager
def trickling(write):
    """Call `write` with 100 kB a second until the block ends."""
    stop = threading.Event()

    def trickle():
        while not stop.wait(0.1):
            write(bytes(SLOW // 10))

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(trickle)
        try:
            yield
        finally:
            stop.set()
        running.result()


def test_a_slow_sender_gets_no_worker(offer, operator):
    source = io.BytesIO(bytes(receiving.SAMPLE_BYTES))

    def read(size):
        time.sleep(len(block := source.read(size)) / (4 * SLOW))
        return block

    receiving.receive(offer("big.bin", receiving.EARLY_START_SIZE).upload, 0, read, operator)
    assert not Job.objects.active().exists()


def test_a_sender_that_slows_down_is_let_go_though_it_never_stops(offer, operator, monkeypatch):
    monkeypatch.setattr(spool, "STALL_SECONDS", 0.5)
    upload = offer("big.bin", 100 << 20).upload
    receiving.receive(upload, 0, io.BytesIO(bytes(1 << 20)).read, operator)
    with spool.path(upload).open("ab", buffering=0) as out, trickling(out.write):
        assert "once it is whole" in render_message(step().timeline[-1]["what"])


@pytest.mark.stack
def test_slow_senders_and_a_hanging_tenant_hold_up_nobody(either_stack):
    stack = either_stack.up()
    sandbox, sender = stack.sandbox, Sender(stack)
    (slow, _), (hanging, hanging_id), (other, other_id) = add_tenants(stack, "slow", "hanging", "other")
    large = [sender.create(slow, f"{number}.bin", 20 << 20) for number in range(100)]
    small = [sender.create(hanging, f"{number}.txt", 5) for number in range(30)]
    sandbox.outage("hang", tenant_id=hanging_id)
    for url in small:
        sender.resume(url, b"hello")

    with ExitStack() as stop:
        head = {"Upload-Offset": 0, "Content-Length": 20 << 20}
        connections = [stop.enter_context(sender.open_patch(url, head)) for url in large]
        stop.enter_context(trickling(lambda block: [each.sendall(block) for each in connections]))
        wait_for(lambda: all(sender.offset(url) > 2 * receiving.SAMPLE_BYTES for url in large), 60, "all to progress")
        assert sender.http.get(f"{stack.url}/admin/filesrepo/upload/", timeout=30).status_code == 200
        sender.send(other, "five.txt", b"hello")
        stored(sandbox, other_id, "five.txt", 20)

        # One thread at a time waits on the hanging tenant, and none on a slow sender.
        running = "result = Job.objects.filter(queue='uploads', state='running').count()"
        wait_for(lambda: stack.evaluate(running) <= 1, 30, "the threads to be given back")

    sandbox.clear_faults()
    wait_for(lambda: len(sandbox.files(hanging_id)) == 30, 60, "the files that waited")
