"""Uploads and refreshes. An upload is timed until the platform has answered its confirm."""

import os
import queue
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

from benchmarks.rig import MB, Baseline, Figure, Product, timed
from benchmarks.throttle import throttled
from tests.support.browser import chromium, new_page
from tests.support.servers import program, wait_for
from tests.support.uploads import Sender

CONFIRM, PUT, LIST = "POST /tenant/files/confirm", "PUT storage", "GET /tenant/files"
RATE = 50 * MB
# How many of the small files are timed "one after another".
SAMPLE = 50
OCTETS = "application/octet-stream"


def random_file(path, size):
    block = os.urandom(min(size, 1 << 20))
    with path.open("wb") as file:
        for start in range(0, size, len(block)):
            file.write(block[: size - start])
    return path


def level(source):
    """Give each run the same start: nothing left to write, its source in memory, and recently used pages free.

    On a virtual machine, the first touch of a page costs more than the copy that is being measured.
    """
    os.sync()
    with source.open("rb") as file, tempfile.TemporaryFile(dir=source.parent) as scratch:
        for _ in range(3):
            file.seek(0)
            shutil.copyfileobj(file, scratch, 1 << 20)


def until_confirmed(sandbox, begin, count=1):
    """Seconds from `begin()` to the last of `count` more confirmations."""
    wanted, began = len(sandbox.calls(CONFIRM)) + count, time.time()
    begin()
    while len(ends := [call.finished for call in sandbox.calls(CONFIRM) if call.finished]) < wanted:
        assert time.time() - began < 300, "the upload did not end"
        time.sleep(0.5)
    return max(ends) - began


def open_page(browser, stack, address, path):
    page = new_page(browser)
    page.context.add_cookies([{"name": name, "value": value, "url": address} for name, value in stack.cookies.items()])
    page.goto(address + path)
    return page


def settle(path):
    """A new page keeps both cores busy for a moment."""
    level(path)
    time.sleep(1)


def drop(browser, product, address, tenant, paths):
    page = open_page(browser, product, address, f"/admin/onboarding/tenant/{tenant}/change/")
    page.wait_for_selector("#upload-input", state="attached")
    settle(paths[0])
    seconds = until_confirmed(product.sandbox, lambda: page.set_input_files("#upload-input", paths), len(paths))
    page.context.close()
    return seconds


def post_form(browser, baseline, address, path):
    page = open_page(browser, baseline, address, "/admin/baseline/upload/add/")
    page.select_option("#id_tenant", index=1)
    page.set_input_files("#id_file", path)
    settle(path)
    seconds = until_confirmed(baseline.sandbox, lambda: page.click("[name=_save]", no_wait_after=True))
    page.context.close()
    return seconds


def send_to_nowhere(browser, path):
    """Seconds from choosing the file, as in `drop`, until a server that discards it has its last byte."""
    form = "<input type=file onchange=\"x = new XMLHttpRequest(); x.open('PUT', '/'); x.send(this.files[0])\">"
    ends = queue.SimpleQueue()

    class Discard(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{form}".encode())

        def do_PUT(self):
            left, buffer = path.stat().st_size, memoryview(bytearray(1 << 20))
            while left:
                left -= self.rfile.readinto(buffer[:left])
            ends.put(time.time())

    with ThreadingHTTPServer(("127.0.0.1", 0), Discard) as server, browser.new_page() as page:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        page.wait_for_selector("input")
        settle(path)
        began = time.time()
        page.set_input_files("input", path)
        seconds = ends.get(timeout=300) - began
        server.shutdown()
    return seconds


def curl(*arguments, headers):
    options = [part for name, value in (headers | {"Expect": ""}).items() for part in ("-H", f"{name}: {value}")]
    subprocess.run([program("curl"), "-fsS", "--noproxy", "*", *options, *arguments], check=True)


def patch_with_curl(product, tenant, path):
    sender = Sender(product)
    tus = {"Tus-Resumable": "1.0.0", "Upload-Offset": 0, "Content-Type": "application/offset+octet-stream"}

    def begin():
        url = sender.create(tenant, path.name, path.stat().st_size)
        # curl would add the file's name to a path that ends in a slash.
        curl(
            "-X",
            "PATCH",
            "-T",
            path,
            "--request-target",
            url.removeprefix(product.url),
            url,
            headers=sender.headers | tus,
        )

    level(path)
    return until_confirmed(product.sandbox, begin)


def post_with_curl(baseline, path):
    form = ["-F", "tenant=1", "-F", f"file=@{path}", f"{baseline.url}/admin/baseline/upload/add/"]
    headers = Sender(baseline).headers
    level(path)
    return until_confirmed(baseline.sandbox, lambda: curl(*form, headers=headers))


def clear(sandbox, theirs):
    for file in sandbox.files(theirs.id):
        sandbox.remove_file(file.id)
    sandbox.reap()


def large_upload(rig):
    product, baseline = rig.start(Product), rig.start(Baseline)
    baseline.start_workers(2)
    theirs, tenant = product.adopt("large")
    baseline.evaluate(f"Tenant.objects.create(name='large', token={rig.sandbox.tenant_token(theirs.id)!r})")
    path = random_file(rig.folder / "dados.bin", 700 * MB)

    def medians(runs, *ways, stored=2):
        """They take turns, so that a slow moment falls on all alike."""
        times = []
        for _ in range(runs):
            times.append([way() for way in ways])
            assert [file.file_size for file in rig.sandbox.files(theirs.id)] == [700 * MB] * stored
            clear(rig.sandbox, theirs)
        return map(statistics.median, zip(*times, strict=True))

    def gain(label, quick, slow, at_least=None):
        return Figure(label, slow / quick, "×", at_least=at_least, behind=f"{slow:.1f} s / {quick:.1f} s")

    with chromium() as browser:
        dropping = partial(drop, browser, product, tenant=tenant, paths=[path])
        ours, alone = medians(5, partial(dropping, product.url), partial(send_to_nowhere, browser, path), stored=1)
        label = "700 MB from Chromium, no rate limit: time over a server that discards it"
        yield Figure(label, ours / alone, "×", 1.15, behind=f"{ours:.2f} s / {alone:.2f} s")
        times = medians(3, partial(patch_with_curl, product, tenant, path), partial(post_with_curl, baseline, path))
        yield gain("700 MB from curl, no rate limit: speed over the baseline", *times)
        rig.sandbox.configure(storage_bytes_per_second=RATE)
        with throttled(product.port, RATE) as ours, throttled(baseline.port, RATE) as plain:
            times = medians(1, partial(dropping, ours), partial(post_form, browser, baseline, plain, path))
            yield gain("700 MB from Chromium, both legs at 50 MB/s: speed over the baseline", *times, 1.8)


class BareClient:
    """The calls with nothing around them, on one kept-alive connection."""

    def __init__(self, sandbox, theirs):
        self.url, self.http = f"{sandbox.url}/tenant/files", requests.Session()
        self.http.trust_env = False
        self.auth = {"Authorization": f"Bearer {sandbox.tenant_token(theirs.id)}"}

    def call(self, method, path="", **content):
        return self.http.request(method, self.url + path, headers=self.auth, **content).json()["data"]

    def presign(self, name):
        return self.call("POST", "/presign", json={"file_name": name})

    def upload(self, path):
        slot = self.presign(path.name)
        self.http.put(slot["uploadUrl"], path.read_bytes(), headers={"Content-Type": OCTETS}).raise_for_status()
        self.call("POST", "/confirm", json={"id": slot["id"]})


def spool_to_storage(rig):
    product = rig.start(Product)
    theirs, _tenant = product.adopt("spool")
    path, ours, bare = random_file(rig.folder / "dados.bin", 1 << 30), [], []

    worker = product.worker("uploads")
    idle = peak_rss(worker)

    def put_time(begin):
        before = len(rig.sandbox.calls(PUT))
        begin()
        [call] = wait_for(lambda: time.sleep(0.5) or [c for c in rig.sandbox.calls(PUT)[before:] if c.finished])
        wait_for(lambda: not any(product.data.rglob("*.upload")))
        clear(rig.sandbox, theirs)
        return call.finished - call.at

    for number in range(5):
        # With the worker held, the spool is whole before the second leg begins.
        worker.suspend()
        product.run("upload", "spool", path.rename(path := path.with_stem(f"dados-{number}")))
        level(next(product.data.rglob("*.upload")))
        ours.append(put_time(worker.resume))
        url = BareClient(rig.sandbox, theirs).presign(path.name)["uploadUrl"]
        level(path)
        bare.append(put_time(partial(curl, "-T", path, url, headers={"Content-Type": OCTETS})))
    growth = peak_rss(worker) - idle
    ours, bare = statistics.median(ours), statistics.median(bare)
    behind = f"{ours:.2f} s / {bare:.2f} s"
    yield Figure("1 GiB from the spool to storage, time over `curl -T`", ours / bare, "×", 1.15, behind=behind)
    yield Figure("Growth of that worker's peak memory", growth, " MB", 50)


def peak_rss(process):
    with open(f"/proc/{process.pid}/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) * 1024 / MB for line in status if line.startswith("VmHWM"))


def small_files(rig):
    product = rig.start(Product)
    tenants = {name: product.adopt(name) for name in ("browser", "command", "bare")}
    paths = [random_file(rig.folder / f"nota-{number}.bin", 20_000) for number in range(500)]
    rig.sandbox.configure(latency_seconds=0.05)
    bare = BareClient(rig.sandbox, tenants["bare"][0])
    # The first of them, to save most of a minute. The connection is open by then, so the sample is not the slower.
    bare.upload(paths[-1])
    in_turn = timed(lambda: [bare.upload(path) for path in paths[:SAMPLE]]) * len(paths) / SAMPLE
    with chromium() as browser:
        times = {"Chromium": drop(browser, product, product.url, tenants["browser"][1], paths)}
    times["the command"] = until_confirmed(rig.sandbox, lambda: product.run("upload", "command", *paths), 500)
    for source, seconds in times.items():
        label = f"500 files of 20 KB from {source}, 50 ms away: speed over one after another"
        yield Figure(label, in_turn / seconds, "×", at_least=10, behind=f"{in_turn:.1f} s / {seconds:.1f} s")


ALL = [large_upload, spool_to_storage, small_files]
