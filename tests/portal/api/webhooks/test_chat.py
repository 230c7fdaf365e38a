"""Apprise's real requests, sent to a receiver on loopback. No chat service is ever reached."""

import logging
import socket
from urllib.parse import parse_qs, urlsplit

import pytest
import requests

from onboarding.batches import controls
from onboarding.batches.importing import importer
from onboarding.batches.models import Batch
from portal.api.webhooks import chat, services, transport
from portal.api.webhooks.models import Delivery
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.jobs.runner import run_in_process
from tests.onboarding.batches import sheets
from tests.portal.api.webhooks.hooks import add, deliver
from tests.support.receiver import HANG
from tests.support.work import drain, onboard, request_tenant

pytestmark = pytest.mark.django_db
FLOW = "workflows/0a1b/triggers/manual/paths/invoke?api-version=1&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig=zqS-i_g"
URLS = [
    "https://hooks.slack.com/services/T000/B000/zqtoken",
    f"https://prod-1.brazilsouth.logic.azure.com:443/{FLOW}",
    f"https://default0a.1b.environment.api.powerplatform.com:443/powerautomate/automations/direct/{FLOW}",
    "https://chat.googleapis.com/v1/spaces/AAAA/messages?key=AIza-key&token=zqto_ken%3D",
]


@pytest.fixture(autouse=True)
def to_loopback(monkeypatch, receiver, only_loopback):
    """Every name resolves to loopback, and a request for another host goes to the receiver."""
    resolve, send = socket.getaddrinfo, requests.adapters.HTTPAdapter.send

    def rerouted(adapter, request, **options):
        if urlsplit(request.url).hostname != "127.0.0.1":
            request.headers["X-Meant-For"], request.url = request.url, receiver.url
        return send(adapter, request, **options | {"proxies": {}})

    monkeypatch.setattr(socket, "getaddrinfo", lambda _host, *args, **kwargs: resolve("127.0.0.1", *args, **kwargs))
    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", rerouted)


def channel(url=URLS[0], types=services.CHAT_EVENT_TYPES, **more):
    return add(url, types, for_chat=True, **more)


def text_of(call):
    part = call.json.get("attachments", [call.json])[0]
    return (part["content"]["body"][0] if "content" in part else part)["text"]


@pytest.mark.parametrize("url", URLS)
def test_a_chat_gets_a_sentence_and_a_link_and_a_name_stays_text(sandbox, receiver, caplog, url):
    caplog.set_level(logging.DEBUG, "apprise")
    channel(url, language="pt-br")
    tenant = onboard("<!channel> @here <users/all> <at>Ana</at> [a](https://b.test) www.c.test *d* &lt;")
    deliver()

    [call] = receiver.calls
    meant, asked = urlsplit(call.headers["x-meant-for"]), urlsplit(url)
    assert (meant.hostname, meant.path, parse_qs(meant.query)) == (asked.hostname, asked.path, parse_qs(asked.query))
    name, _, rest = text_of(call).partition(" precisa de atenção: ")
    assert (tenant.get_absolute_url() in rest, "Abrir no portal" in rest, "channel" in name) == (True, True, True)
    assert [mark for mark in ("<", ">", "@", "[", "*", "://", "www.c", "&lt") if mark in name] == []
    assert (Delivery.objects.get().state, "zq" in caplog.text) == ("delivered", False)


def test_only_the_three_services_own_urls_are_taken():
    others = ["slack://T/B/X", "json://127.0.0.1/", "http://hooks.slack.com/services/T/B/X", "https://127.0.0.1/"]
    others += [f"{URLS[0]}?verify=no", f"{URLS[1]}&template=card.json", f"{URLS[3]}&redirect=yes", f"{URLS[0]}\n"]
    others += [URLS[2].replace(".com:443", ".com.example.test"), URLS[0].replace(".com", ".com@example.test")]
    for url in others:
        with pytest.raises(ServiceError, match="not a webhook URL"):
            channel(url)
    assert [chat.service_of(url) for url in URLS] == ["slack", "teams", "teams", "google_chat"]


def test_a_sheet_is_one_line_whatever_events_were_chosen(sandbox, receiver):
    channel(types=services.EVENT_TYPES)
    sheets.start(sheets.customers(6))
    drain()
    deliver()
    [line] = text_of(receiver.calls[0]).splitlines()
    assert line.startswith("clientes.\u200bcsv: Finished. Done: 6. Failed: 0. <http")


def test_rows_that_are_stored_during_a_pause_get_no_line(receiver):
    channel(types=["tenant.state_changed"])
    batch, job = importer.queue(sheets.plan_of(sheets.customers(3)), "clientes.csv", Actor.system())
    Batch.objects.update(state=Batch.State.PAUSED)
    run_in_process(job)
    deliver()
    assert (batch.rows.count(), receiver.calls) == (3, [])


def test_cancelling_a_paused_sheet_and_importing_it_again_gets_no_line_for_a_row(sandbox, receiver):
    channel(types=["tenant.state_changed"])
    batch = sheets.start(sheets.customers(5), trial=True)
    drain()
    controls.cancel(batch, Actor.system())
    again = sheets.start(sheets.customers(5))
    drain()
    deliver()
    assert (again.rows.filter(stage="released").count(), receiver.calls) == (4, [])


def test_a_burst_is_one_short_message_and_the_next_waits(receiver, clock):
    endpoint = channel(types=["tenant.state_changed"])
    services.send_test(endpoint, Actor.system())
    deliver()
    for n in range(30):
        request_tenant(f"Cliente {n}", f"c{n}").jobs().delete()
    services.events.store([endpoint], [services.events.Event("webhook.test", "/", {})])
    deliver()
    assert len(receiver.calls) == 1

    clock.advance(31)
    deliver()
    lines = text_of(receiver.calls[1]).splitlines()
    assert (len(lines), lines[0][:14], lines[-1][:16]) == (9, "This is a test", "More events: 23.")
    assert not Delivery.objects.pending().exists()


@pytest.mark.parametrize(("answer", "code"), [(307, "chat_refused"), (HANG, "webhook_too_slow")])
def test_a_chat_that_redirects_or_hangs_is_tried_again(receiver, clock, monkeypatch, answer, code):
    receiver.answer, receiver.headers = answer, {"Location": receiver.url}
    services.send_test(channel(), Actor.system())
    with monkeypatch.context() as patch:
        patch.setattr(transport, "DEADLINE_SECONDS", 0.3 if answer == HANG else 30)
        deliver()
    assert (Delivery.objects.get().problem["code"], len(receiver.calls) <= 1) == (code, True)

    receiver.answer = 200
    clock.advance(6)
    deliver()
    assert Delivery.objects.get().state == "delivered"
