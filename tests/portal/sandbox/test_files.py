import hashlib
import os
import socket
from urllib.parse import urlsplit

import pytest

FILES = "/tenant/files"


@pytest.fixture
def file(platform, tenant):
    return platform.add_file(tenant.id, "relatório #1 100%.txt", b"hello")


def refusal(response):
    return response.status_code, response.json()["message"]


def storage_refusal(response):
    return response.status_code, response.text.partition("<Code>")[2].partition("<")[0]


def page(api, **query):
    return api.get(FILES, params=query).json()["data"]


def by_id(session, file_id):
    return [
        session.get(f"{FILES}/{file_id}"),
        session.patch(f"{FILES}/{file_id}", json={"public": True}),
        session.post(f"{FILES}/{file_id}/sign"),
        session.post(f"{FILES}/confirm", json={"id": file_id}),
        session.delete(f"{FILES}/{file_id}"),
    ]


def test_every_endpoint_needs_the_tenant_token(outsider, file):
    others = [outsider.get(FILES), outsider.post(f"{FILES}/presign"), outsider.post(f"{FILES}/upload", data=b"x")]
    assert [response.status_code for response in by_id(outsider, file.id) + others] == [401] * 8


def test_another_tenants_file_is_not_found(platform, caller, file):
    neighbour = caller(platform.tenant_token(platform.add_tenant("Vizinho").id))
    assert [response.status_code for response in by_id(neighbour, file.id)] == [404, 400, 400, 400, 400]
    assert page(neighbour) == {"rows": [], "total": 0}


def test_a_file_has_the_documented_fields(api, file):
    assert api.get(f"{FILES}/{file.id}").json()["data"] == {
        "id": file.id,
        "file_name": "relatório #1 100%.txt",
        "file_size": 5,
        "mime": "text/plain",
        "origin": "api",
        "public": False,
        "criado_por": None,
        "criado_em": file.criado_em,
        "url": file.url,
        "uploader": "API",
    }


@pytest.mark.parametrize(
    ("origin", "user", "uploader", "public"),
    [
        ("etl", None, "ETL", False),
        ("dw", None, "Sistema", True),
        ("hec", None, "Sistema", False),
        ("hec", "Ana", "Ana", False),
    ],
)
def test_the_origin_decides_label_and_visibility(platform, tenant, api, file, origin, user, uploader, public):
    platform.add_file(tenant.id, "a", origin=origin, user=user)
    [row] = page(api, origin=origin)["rows"]
    assert (row["uploader"], row["public"], row["criado_por"] is None) == (uploader, public, user is None)


def test_pages_run_newest_first_and_hold_50_or_at_most_200(platform, tenant, api):
    platform.add_files(tenant.id, 20_000)
    assert [len(page(api, **query)["rows"]) for query in ({}, {"limit": 999}, {"offset": 19_990})] == [50, 200, 10]
    assert (page(api, offset=1)["rows"][0]["file_name"], page(api)["total"]) == ("arquivo-019998.csv", 20_000)


def test_a_multipart_upload_stores_a_private_api_file(platform, tenant, api):
    content = os.urandom(3_000_000)
    answer = api.post(f"{FILES}/upload", files={"file": ("a.bin", content)}).json()["data"]
    [stored] = platform.files(tenant.id)
    assert answer == {"id": stored.id, "url": stored.url}
    assert (stored.file_name, stored.origin, stored.public) == ("a.bin", "api", False)
    assert stored.sha256 == hashlib.sha256(content).hexdigest()


def test_a_multipart_upload_overwrites_by_name(platform, tenant, api, file):
    api.post(f"{FILES}/upload", data={"filename": file.file_name}, files={"file": ("other", b"")})
    assert [(f.id, f.file_size, f.writes) for f in platform.files(tenant.id)] == [(file.id, 0, 2)]


def test_a_late_filename_is_ignored_and_the_header_is_read_as_latin1(platform, tenant, api):
    api.post(f"{FILES}/upload", files=[("file", ("é.txt", b"x")), ("filename", (None, "late.txt"))])
    assert platform.files(tenant.id)[0].file_name == "Ã©.txt"


def test_a_multipart_upload_may_be_chunked(platform, tenant, api):
    parts = [b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n', b"123", b"\r\n--b--\r\n"]
    api.post(f"{FILES}/upload", data=iter(parts), headers={"Content-Type": "multipart/form-data; boundary=b"})
    assert [f.file_size for f in platform.files(tenant.id)] == [3]


def test_a_multipart_upload_over_the_limit_is_cut_silently(platform, tenant, api):
    platform.configure(multipart_limit=3)
    assert api.post(f"{FILES}/upload", files={"file": ("a", b"12345")}).ok
    assert platform.files(tenant.id)[0].file_size == 3


def test_incomplete_requests_are_refused(api, file):
    assert api.post(f"{FILES}/upload", files={"arquivo": ("a", b"x")}).status_code == 400
    assert [api.post(f"{FILES}/{step}", json={}).status_code for step in ("upload", "presign", "confirm")] == [400] * 3
    assert api.patch(f"{FILES}/{file.id}", json={"public": "yes"}).status_code == 400


@pytest.mark.parametrize("content", [b"12345", b""])
def test_confirm_reads_the_size_from_storage(api, presign, put, content):
    slot = presign()
    assert put(slot, content).ok
    row = api.post(f"{FILES}/confirm", json={"id": slot["id"], "file_size": 9, "mime": "a/b"}).json()["data"]
    assert (row["file_size"], row["mime"], row["origin"], row["public"]) == (len(content), "a/b", "hec", False)
    assert page(api)["rows"] == [row]


def test_a_reservation_has_no_size_and_is_not_listed(api, presign, put):
    put(slot := presign())
    assert (api.get(f"{FILES}/{slot['id']}").json()["data"]["file_size"], page(api)["total"]) == (None, 0)


def test_confirm_needs_the_bytes(api, presign):
    response = api.post(f"{FILES}/confirm", json={"id": presign()["id"]})
    assert refusal(response) == (400, "Arquivo não encontrado no storage (upload não concluído)")


def test_confirm_refuses_a_file_over_the_limit(platform, api, presign, put):
    platform.configure(file_size_limit=4)
    put(slot := presign())
    response = api.post(f"{FILES}/confirm", json={"id": slot["id"]})
    assert refusal(response) == (400, "Arquivo excede o limite de ~2 GB por arquivo")


def test_storage_refuses_another_content_type(presign, put):
    assert storage_refusal(put(presign(mime="text/csv"), bytes(8_000_000))) == (403, "SignatureDoesNotMatch")


def test_storage_refuses_a_chunked_body(presign, put):
    assert storage_refusal(put(presign(), iter([b"x"]))) == (501, "NotImplemented")


def test_storage_refuses_an_extra_authorization(presign, put):
    assert storage_refusal(put(presign(), Authorization="Bearer x")) == (400, "InvalidArgument")


def test_an_upload_url_lasts_fifteen_minutes(platform, presign, put):
    slot = presign()
    platform.advance_clock(890)
    assert put(slot).ok
    platform.advance_clock(11)
    assert storage_refusal(put(slot)) == (403, "AccessDenied")


def test_storage_gives_up_on_an_idle_socket(platform, presign):
    platform.configure(idle_seconds=0.05)
    url = urlsplit(presign(mime="a/b")["uploadUrl"])
    with socket.create_connection((url.hostname, url.port), 5) as raw, raw.makefile("rb") as answer:
        raw.sendall(f"PUT {url.path}?{url.query} HTTP/1.1\r\nContent-Type: a/b\r\nContent-Length: 9\r\n\r\nx".encode())
        assert b" 400 " in answer.readline()
        assert b"<Code>RequestTimeout</Code>" in answer.read()


def test_only_a_public_file_downloads_without_a_token(api, outsider, file):
    assert outsider.get(file.url).status_code == 403
    assert api.patch(f"{FILES}/{file.id}", json={"public": True}).json()["data"] == {"ok": True}
    response = outsider.get(file.url)
    assert (response.content, response.headers["Content-Disposition"].split(";")[0]) == (b"hello", "attachment")


@pytest.mark.parametrize(("ttl", "lasts"), [(120, 120), (1, 60), (10**7, 604_800), (None, 3600), ("soon", 3600)])
def test_a_link_is_reusable_for_its_clamped_lifetime(platform, api, outsider, file, ttl, lasts):
    url = api.post(f"{FILES}/{file.id}/sign", json={"ttl": ttl}).json()["data"]["url"]
    platform.advance_clock(lasts - 10)
    assert [outsider.get(url).content for _ in range(2)] == [b"hello"] * 2
    platform.advance_clock(11)
    assert outsider.get(url).status_code == 403


def test_a_link_opens_only_its_own_file(platform, tenant, api, outsider, file):
    token = api.post(f"{FILES}/{file.id}/sign").json()["data"]["token"]
    assert outsider.get(platform.add_file(tenant.id, "b").url, params={"token": token}).status_code == 403


def test_a_deleted_file_is_gone_at_once(api, outsider, file):
    url = api.post(f"{FILES}/{file.id}/sign").json()["data"]["url"]
    assert api.delete(f"{FILES}/{file.id}").json()["data"] == {"ok": True}
    assert (page(api)["total"], outsider.get(url).status_code) == (0, 404)
    assert {response.json()["message"] for response in by_id(api, file.id)} == {"Arquivo não encontrado"}


def test_a_referenced_writeback_image_cannot_be_deleted(platform, tenant, api):
    image = platform.add_file(tenant.id, "a.png", origin="dw", referenced=True)
    assert refusal(api.delete(f"{FILES}/{image.id}")) == (400, "Arquivo ainda referenciado por um Cadastro (writeback)")


def test_the_reaper_purges_deleted_files_and_reservations(platform, tenant, presign, file):
    presign()
    platform.remove_file(platform.add_file(tenant.id, "b").id)
    assert [f.state for f in platform.files(tenant.id, everything=True)] == ["live", "reserved", "deleted"]
    platform.reap()
    assert platform.files(tenant.id, everything=True) == [file]
