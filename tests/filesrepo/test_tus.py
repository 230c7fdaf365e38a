"""The running product: the tus endpoint, the workers behind it, and the command."""

import io
import os
import random
import socket
from contextlib import suppress
from hashlib import sha256

import pytest
import requests
from tusclient.client import TusClient

from portal.horusbi.files import MAX_FILE_BYTES
from tests.support.servers import wait_for
from tests.support.stack import IMPATIENT, Stack
from tests.support.uploads import Sender, add_tenants, stored

pytestmark = pytest.mark.stack
PUT = "PUT storage"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("portal"), **IMPATIENT) as stack:
        [(stack.tenant, stack.theirs)] = add_tenants(stack.up(), "tus")
        stack.sender = Sender(stack)
        yield stack


def digest(stack, name):
    return stored(stack.sandbox, stack.theirs, name).sha256


def test_the_tuspy_client_uploads_and_resumes(running):
    content, client = os.urandom(300_000), TusClient(running.sender.endpoint(running.tenant), running.sender.headers)
    first = client.uploader(file_stream=io.BytesIO(content), chunk_size=100_000, metadata={"filename": "ação #1.bin"})
    first.upload(stop_at=100_000)
    second = client.uploader(file_stream=io.BytesIO(content), url=first.url)
    assert second.offset == 100_000
    second.upload()
    assert digest(running, "ação #1.bin") == sha256(content).hexdigest()


def test_the_endpoint_keeps_to_the_protocol(running):
    sender, tenant = running.sender, running.tenant
    http, endpoint, url = sender.http, sender.endpoint(tenant), sender.create(tenant, "rules.bin", 10)
    assert http.options(endpoint).headers["Tus-Extension"] == "creation,termination"
    assert http.head(url, headers={"Tus-Resumable": "0.2.2"}).status_code == 412
    assert "no-store" in http.head(url).headers["Cache-Control"]
    assert http.patch(url, b"x", headers={"Upload-Offset": "0"}).status_code == 415
    assert [sender.patch(url, *each).status_code for each in ((1, b"x"), ("-", b"x"), (0, bytes(11)))] == [
        409,
        400,
        413,
    ]
    offers = [("rules.bin", 1), ("huge.bin", MAX_FILE_BYTES + 1), ("a/b", 1), ("c", -1), ("d", 1, "overwrite")]
    assert [sender.offer(tenant, *each).status_code for each in offers] == [409, 413, 400, 400, 400]
    assert requests.head(url, headers={"Tus-Resumable": "1.0.0"}).status_code == 302
    assert http.delete(url, headers={"X-CSRFToken": ""}).status_code == 403
    assert [http.delete(url).status_code, http.head(url).status_code] == [204, 410]

    sender.create(tenant, "empty.bin", 0)
    assert digest(running, "empty.bin") == sha256().hexdigest()


@pytest.mark.parametrize("chunked", [True, False])
def test_a_large_body_may_be_chunked_and_come_as_a_post(running, chunked):
    sender, content, name = running.sender, os.urandom(5 << 20), f"java-{chunked}.bin"
    url = sender.create(running.tenant, name, len(content))
    headers = {"X-HTTP-Method-Override": "PATCH", "Content-Type": "application/offset+octet-stream"}
    for start, end in ((0, 1000), (1000, len(content))):
        pieces = (content[at : min(at + 70_001, end)] for at in range(start, end, 70_001))
        answer = sender.http.post(
            url, pieces if chunked else b"".join(pieces), headers=headers | {"Upload-Offset": str(start)}
        )
        assert (answer.status_code, answer.headers["Upload-Offset"]) == (204, str(end))
    assert digest(running, name) == sha256(content).hexdigest()


def test_a_chunked_body_that_goes_past_the_length_does_not_complete_the_file(running):
    sender = running.sender
    url = sender.create(running.tenant, "long.bin", 10)
    assert sender.patch(url, 0, iter([b"x" * 10, b"!"])).status_code == 413
    assert sender.offset(url) < 10


def test_a_malformed_chunk_is_answered_and_the_upload_can_resume(running):
    sender = running.sender
    url = sender.create(running.tenant, "malformed.bin", 10)
    with sender.open_patch(url, {"Upload-Offset": 0, "Transfer-Encoding": "chunked"}) as connection:
        connection.sendall(b"zz\r\n")
        assert b" 408 " in connection.recv(100)
    sender.resume(url, b"0123456789")
    assert digest(running, "malformed.bin") == sha256(b"0123456789").hexdigest()


def test_the_browsers_shortcuts_refuse_a_form(running):
    for path in (f"tenant/{running.tenant}/offer/", "upload/bundle/"):
        assert running.sender.http.post(f"{running.url}/admin/filesrepo/{path}", files={"a": b"a"}).status_code == 415


def test_the_metadata_come_back_as_they_were_given(running):
    http, metadata = running.sender.http, "filename bWV0YS50eHQ=,is_confidential,mine eA=="
    made = http.post(
        running.sender.endpoint(running.tenant), headers={"Upload-Length": "3", "Upload-Metadata": metadata}
    )
    assert http.head(running.url + made.headers["Location"]).headers["Upload-Metadata"] == metadata


def test_any_sequence_of_chunks_repeats_and_dead_connections_spools_the_right_bytes(running):
    sender, dice, block = running.sender, random.Random(7), 256 << 10
    content = dice.randbytes(20 * block + 17)
    url, offset, hanging = sender.create(running.tenant, "dice.bin", len(content)), 0, []
    while offset < len(content):
        count = dice.randint(1, 2 * block)
        match dice.choice(["send", "repeat", "hang"]):
            case "send":
                assert sender.patch(url, offset, content[offset : offset + count]).status_code in (204, 409)
            case "repeat" if offset:
                assert sender.patch(url, offset - 1, b"x").status_code == 409
            case "hang" if offset + count < len(content):
                # A request that sends a little, then stays open while others overtake it.
                hanging.append(
                    sender.open_patch(url, {"Upload-Offset": offset, "Content-Length": len(content) - offset})
                )
                hanging[-1].sendall(content[offset : offset + count])
                if count > block:
                    wait_for(lambda offset=offset: sender.offset(url) > offset, what="its first block")
        if len(hanging) > 2:
            # Closing gives up its last bytes, which land only if nobody has overtaken it.
            with hanging.pop(0) as oldest, suppress(OSError):
                oldest.shutdown(socket.SHUT_WR)
                oldest.recv(1)
        offset = sender.offset(url)
    for connection in hanging:
        connection.close()
    assert digest(running, "dice.bin") == sha256(content).hexdigest()


def test_the_command_refuses_a_name_in_use_unless_told(running, tmp_path):
    old = running.sandbox.add_file(running.theirs, "used.csv", b"old", public=True)
    paths = [tmp_path / "used.csv", tmp_path / "free.csv"]
    for path in paths:
        path.write_bytes(b"new")
    refused = running.manage("upload", "tus", *paths, "--wait")
    assert (refused.returncode, "Nothing was queued" in refused.stderr) == (1, True)

    assert running.manage("upload", "tus", *paths, "--skip-existing", "--wait").returncode == 0
    assert [digest(running, path.name) for path in paths] == [old.sha256, sha256(b"new").hexdigest()]

    replaced = running.manage("upload", "tus", paths[0], "--replace", "--wait")
    assert (replaced.returncode, "It is public" in replaced.stderr) == (0, True)
    assert digest(running, "used.csv") == sha256(b"new").hexdigest()


def test_the_legs_overlap_and_a_restart_of_everything_still_ends_in_one_file(either_stack, sandbox):
    stack = either_stack
    stack.env["HORUSBI_API_URL"] = sandbox.url
    [(tenant, theirs)] = add_tenants(stack.up(), "restart")
    sender, content = Sender(stack), os.urandom(6 << 20)
    url = sender.create(tenant, "big.bin", len(content))
    sender.patch(url, 0, content[: 2 << 20])
    wait_for(lambda: sandbox.calls(PUT), what="the second leg to start")
    stack.kill()
    stack.up()

    assert sender.offset(url) == 2 << 20
    sender.resume(url, content)
    assert stored(sandbox, theirs, "big.bin").sha256 == sha256(content).hexdigest()
    wait_for(lambda: not list(stack.data.rglob("*.upload")), what="the spool to empty")
