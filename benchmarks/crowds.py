"""Pages and a small file on an idle portal, and then beside 100 slow uploads and a tenant whose calls hang."""

import contextlib
import itertools
import multiprocessing
import time
from functools import partial

from benchmarks.pages import ratio, sample
from benchmarks.rig import Figure, Product
from benchmarks.transfers import LIST, open_page, random_file, until_confirmed
from tests.support.browser import chromium
from tests.support.servers import wait_for
from tests.support.uploads import Sender, add_tenants

SENDERS, SIZE = 100, 100 << 20
# Each sender's link: 100 kB a second, in pieces of four packets.
PIECE, PIECES_PER_SECOND = bytes(5000), 20
DROPS = 11


def trickle(connections):
    began = time.monotonic()
    for count, connection in enumerate(itertools.cycle(connections)):
        time.sleep(max(began + count / (PIECES_PER_SECOND * SENDERS) - time.monotonic(), 0))
        connection.sendall(PIECE)


@contextlib.contextmanager
def slow_uploads(sender, tenant):
    urls = [sender.create(tenant, f"lento-{number}.bin", SIZE) for number in range(SENDERS)]
    with contextlib.ExitStack() as stop:
        head = {"Upload-Offset": 0, "Content-Length": SIZE}
        connections = [stop.enter_context(sender.open_patch(url, head)) for url in urls]
        # In a process of its own, or it would slow the thread that holds the stopwatch.
        process = multiprocessing.get_context("fork").Process(target=trickle, args=[connections])
        process.start()
        stop.callback(process.kill)
        wait_for(lambda: all(map(sender.offset, urls)), what="every sender to have begun")
        before = [sender.offset(url) for url in urls]
        yield
        assert process.is_alive()
        assert all(sender.offset(url) > offset for url, offset in zip(urls, before, strict=True))


@contextlib.contextmanager
def hanging_uploads(sandbox, sender, tenant, platform_id):
    urls = [sender.create(tenant, f"preso-{number}.txt", 5) for number in range(30)]
    sandbox.outage("hang", tenant_id=platform_id)
    for url in urls:
        sender.resume(url, b"hello")
    wait_for(lambda: any(call.fault for call in sandbox.calls(LIST)), what="a call to hang")
    yield
    assert not sandbox.files(platform_id)


def crowded(rig):
    product = rig.start(Product)
    (slow, _), (other, _), hanging = add_tenants(product, "slow", "other", "hanging")
    sender, names = Sender(product), (f"nota-{number}.bin" for number in itertools.count())
    # So that the lists show a whole page of rows when idle too.
    product.run("upload", "other", "--wait", *(random_file(rig.folder / next(names), 100) for _ in range(50)))
    pages = {
        "Worklist": "/admin/",
        "Tenant list": "/admin/onboarding/tenant/",
        "A tenant's page": f"/admin/onboarding/tenant/{other}/change/",
        "File list": "/admin/filesrepo/file/",
        "Upload list": "/admin/filesrepo/upload/",
    }

    def measure(browser):
        """Milliseconds for each load of each page, and for each file."""
        times = dict(zip(pages, sample(*((product, path) for path in pages.values())), strict=True))
        page = open_page(browser, product, product.url, pages["A tenant's page"])
        page.wait_for_selector("#upload-input", state="attached")
        files = [random_file(rig.folder / next(names), 20_000) for _ in range(DROPS)]
        drops = [until_confirmed(rig.sandbox, partial(page.set_input_files, "#upload-input", each)) for each in files]
        page.context.close()
        return times | {"A 20 KB file, from drop to stored,": [1000 * seconds for seconds in drops]}

    with chromium() as browser:
        idle = measure(browser)
        with slow_uploads(sender, slow), hanging_uploads(rig.sandbox, sender, *hanging):
            busy = measure(browser)
    for what, times in busy.items():
        label = f"{what} beside 100 slow uploads and a hanging tenant, over its idle time"
        yield Figure(label, at_most=2, **ratio(times, idle[what]))


ALL = [crowded]
