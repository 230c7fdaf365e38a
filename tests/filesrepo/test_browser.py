"""Files from Chromium."""

import contextlib
import os
import select
import socket
import socketserver
import threading
import time
from hashlib import sha256

import pytest
import requests
from playwright.sync_api import expect

from tests.support.browser import sign_in
from tests.support.servers import wait_for
from tests.support.uploads import add_tenants, stored

pytestmark = pytest.mark.stack


@pytest.fixture
def wire(stack):
    """A slow link to the portal that can be cut. Chromium's own offline mode spares requests under way."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", stack.port)) as portal:
                while not link.cut:
                    for source in select.select([self.request, portal], [], [], 0.1)[0]:
                        if not (block := source.recv(1 << 16)):
                            return
                        (self.request if source is portal else portal).sendall(block)
                        if source is self.request:
                            link.carried += len(block)
                            time.sleep(len(block) / link.rate)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as link:
        link.cut, link.carried, link.rate, link.daemon_threads = False, 0, 2e6, True
        threading.Thread(target=link.serve_forever, args=[0.05]).start()
        yield link
        link.cut = True
        link.shutdown()


def test_a_file_survives_a_cut_and_a_reload_and_is_then_shared(stack, wire, page, tmp_path):
    [(tenant, theirs)] = add_tenants(stack.up(), "web")
    sandbox, content, path = stack.sandbox, os.urandom(40 << 20), tmp_path / "relatório #1.parquet"
    path.write_bytes(content)
    sign_in(page, stack).on("dialog", lambda dialog: dialog.accept())

    def choose(name):
        page.get_by_role("button", name=name, exact=True).click()

    def spooled():
        return sum(each.stat().st_size for each in stack.data.rglob("*.upload"))

    page.goto(f"http://127.0.0.1:{wire.server_address[1]}/admin/onboarding/tenant/{tenant}/change/")
    page.set_input_files("#upload-input", path)
    expect(page.locator(".legs [data-pace]").first).to_contain_text("left")
    wire.cut = True
    expect(page.locator("#upload-status")).to_contain_text("not answering")
    before, wire.cut = spooled(), False
    wait_for(lambda: spooled() > before, what="the upload to resume by itself")

    page.reload()
    expect(page.locator(".upload .badge")).to_have_text("Paused")
    expect(page.locator("#file-status progress")).to_have_count(0)
    before, wire.carried, wire.rate = spooled(), 0, 1e9
    assert 0 < before < len(content)
    page.set_input_files("#upload-input", path)
    expect(page.locator(".upload[data-state=done]")).to_be_visible()
    assert wire.carried < len(content) - before + 200_000

    page.locator("table.files").get_by_text(path.name).click()
    page.get_by_role("link", name="Make a signed link").click()
    page.get_by_label("Who is it for?").fill("Ana")
    choose("Make the link")
    choose("Copy")
    expect(page.get_by_text("Copied")).to_be_visible()
    fetched = requests.get(page.evaluate("navigator.clipboard.readText()")).content
    assert sha256(fetched).hexdigest() == sha256(content).hexdigest()

    page.get_by_role("link", name="Open the file's page").click()
    with page.expect_download() as download:
        choose("Download")
    assert download.value.path().read_bytes() == content

    # Names made outside the portal a moment ago: one replaced, one kept, one skipped.
    page.locator(".crumbs").get_by_text("Files").click()
    old = [sandbox.add_file(theirs, name, b"old", origin="dw") for name in ("a.txt", "<i>b.txt", "c.txt")]
    page.set_input_files("#upload-input", [{"name": f.file_name, "mimeType": "", "buffer": b"new"} for f in old])
    expect(page.locator("[data-question]").first).to_contain_text("It is public")
    for choice in ("replace", "keep-both", "skip"):
        page.locator(f"[data-question] [data-choice={choice}]").first.click()
    expect(page.locator("#result_list")).to_contain_text("<i>b (2).txt")
    wait_for(lambda: stored(sandbox, theirs, "a.txt").sha256 == sha256(b"new").hexdigest())
    assert [stored(sandbox, theirs, file.file_name).writes for file in old] == [2, 1, 1]

    many = {f"{number}.bin": os.urandom(number * 100) for number in range(30)}
    page.set_input_files("#upload-input", [{"name": n, "mimeType": "", "buffer": b} for n, b in many.items()])
    assert all(stored(sandbox, theirs, name).sha256 == sha256(body).hexdigest() for name, body in many.items())

    expect(page.locator("#upload-set[data-unfinished]")).to_have_count(0)
    expect(page.locator(".action-select")).to_have_count(35)
    page.check("#select-all")
    choose("Delete the selected files")
    choose("Delete 35 files")
    expect(page.locator("#changelist .empty")).to_be_visible()
    assert sandbox.files(theirs) == []
