"""What a customer can do once they are in."""

import pytest
from django.core import mail
from django.urls import reverse

from filesrepo import links as signed_links
from filesrepo.mirror import refreshing
from filesrepo.models import File, Upload
from onboarding.models import State, Template
from onboarding.services import asking
from portal.audit.models import Event
from portal.customer import links
from portal.sandbox import catalogue
from portal.upstream import outages
from tests.portal.customer.visitor import CNPJ, SECRET, Visitor, waiting_request
from tests.support.editor import digest
from tests.support.work import drain, onboard, reload

pytestmark = [pytest.mark.django_db, pytest.mark.database]


def test_values_come_in_parts_from_two_devices_and_no_secret_comes_back(sandbox, waiting, retail, ana):
    retail.variables.filter(key="API_KEY").update(label="Chave <b>")
    made = links.make(waiting, ana)
    phone, laptop = Visitor().enter(made), Visitor().enter(made)
    assert phone.stages() == {"values": "to-do", "setup": "later", "token": "later", "installed": "later"}
    assert "This is required" in phone.give(API_KEY="", CNPJ_EMPRESA="").text
    assert phone.post("token/").status_code == 404

    saved = phone.give(API_KEY="", CNPJ_EMPRESA=f" {CNPJ}\r\n").text
    assert (CNPJ in saved, "We still need: Chave &lt;b&gt;." in saved) == (True, True)
    lines = f" {SECRET}\r\nsecond line"
    warned = laptop.give(API_KEY=lines, CNPJ_EMPRESA=CNPJ)
    assert ("Chave &lt;b&gt; begins or ends with a space" in warned.text, SECRET in warned.text) == (True, False)
    assert (reload(waiting).state, sandbox.calls()) == (State.ASKING, [])

    laptop.give(["API_KEY"], API_KEY=lines, CNPJ_EMPRESA=CNPJ)
    assert phone.give(API_KEY="too late").status_code == 200
    assert phone.stages()["setup"] == "running"
    drain()
    [tenant] = sandbox.tenants()
    assert tenant.variables == {"API_KEY": digest(f" {SECRET}\nsecond line"), "CNPJ_EMPRESA": CNPJ}


def test_the_agent_is_handed_over_and_an_offline_one_can_be_tried_again(sandbox, waiting, ana):
    visitor = Visitor().enter(links.make(waiting, ana))
    visitor.post("installed/")
    visitor.give(API_KEY=SECRET, CNPJ_EMPRESA="")
    drain()
    [tenant] = sandbox.tenants()
    assert visitor.stages() == {"values": "done", "setup": "done", "token": "to-do", "installed": "to-do"}
    assert sandbox.agent_token(tenant.agent_id) not in visitor.get("token/").text
    assert visitor.post("token/").json() == {"secret": sandbox.agent_token(tenant.agent_id)}

    visitor.post("installed/")
    assert visitor.stages()["installed"] == "running"
    drain()
    assert "could not reach the agent" in visitor.get().text
    sandbox.install_agent(tenant.agent_id)
    for _ in range(2):
        visitor.post("installed/")
        drain()
    assert all(text in visitor.get().text for text in ("was requested", "All done"))
    assert len(sandbox.calls("POST /tenant/etl-schedules/run")) == 2
    done = Event.objects.filter(via="customer", tenant_id=waiting.pk).order_by("pk").values_list("action", flat=True)
    assert list(done) == ["setup.opened", "tenant.values_given", "agent.token_revealed", *["agent.installed"] * 2]


def test_the_token_is_no_longer_to_do_once_the_agent_runs(sandbox, ana, clock):
    tenant = onboard()
    visitor = Visitor().enter(links.make(tenant, ana))
    visitor.post("installed/")
    assert visitor.stages() == {"token": "done", "installed": "done"}
    clock.advance(1)
    assert Visitor().enter(links.make(tenant, ana, links.Steps(agent=True))).stages()["token"] == "to-do"


def test_a_failure_is_the_teams_and_only_the_owner_hears_why(sandbox, ana, settings):
    settings.SEND_MAIL = True
    broken = Template.objects.create(name="Falha", platform_template=str(catalogue.BROKEN_TEMPLATE))
    broken.variables.create(key="API_KEY", secret=True)
    visitor = Visitor().enter(links.make(waiting_request(broken, ana), ana))
    visitor.give(API_KEY=SECRET)
    drain()
    assert ("our team is on it" in visitor.get().text, visitor.post("token/").status_code) == (True, 404)
    assert (mail.outbox[-1].to, "failed" in mail.outbox[-1].body) == (["ana@example.com"], True)


def test_a_request_that_is_corrected_to_a_shared_agent_shows_no_token(waiting, shared_agent, ana):
    visitor = Visitor().enter(links.make(waiting, ana))
    type(waiting).objects.update(shared_agent=shared_agent)
    visitor.give(API_KEY=SECRET, CNPJ_EMPRESA="")
    drain()
    assert (visitor.stages(), visitor.post("token/").status_code) == ({"values": "done", "setup": "done"}, 404)


def test_a_changed_password_reaches_a_tenant_that_exists(sandbox, retail, ana):
    tenant = onboard(template=retail, variables={"API_KEY": "old", "CNPJ_EMPRESA": CNPJ})
    only_files = Visitor().enter(links.make(tenant, ana, links.Steps(max_files=1)))
    visitor = Visitor().enter(links.make(tenant, ana, links.Steps(keys=["API_KEY"])))
    drain()
    only_files.give(API_KEY="not theirs to give")
    assert [each.given for each in asking.awaited(reload(tenant))] == [False]
    visitor.give(API_KEY=f"{SECRET}\r\n")
    assert visitor.stages() == {"values": "done", "setup": "running"}
    drain()
    assert visitor.stages() == {"values": "done", "setup": "done"}
    assert sandbox.tenants()[0].variables == {"API_KEY": digest(SECRET), "CNPJ_EMPRESA": CNPJ}


def test_files_go_within_their_limits_and_revoking_ends_an_unfinished_one(
    sandbox, ana, clock, django_capture_on_commit_callbacks
):
    tenant = onboard()
    for name in ("manual.pdf", "folha.csv"):
        sandbox.add_file(int(tenant.platform_id), name, b"ours")
    refreshing.refresh(tenant)
    signed = signed_links.sign(File.objects.get(name="manual.pdf"), 3600, "", ana)
    made = links.make(tenant, ana, links.Steps(max_files=2, max_megabytes=1, attachments=[signed]))
    visitor = Visitor().enter(made)
    assert ("manual.pdf" in visitor.get().text, "folha" in visitor.get().text) == (True, False)
    assert visitor.post(f"download/{signed.pk}/").json() == {"secret": signed.url}

    assert visitor.offer("large.bin", 2**20 + 1).status_code == 413
    assert visitor.patch(visitor.offer("folha.csv", 6)["Location"], b"theirs").status_code == 204
    drain()
    assert sorted(file.file_size for file in sandbox.files(int(tenant.platform_id))) == [4, 4, 6]
    half = visitor.offer("half.csv", 4)["Location"]
    assert (visitor.patch(half, b"ab").status_code, visitor.offer("third.csv", 1).status_code) == (204, 413)
    clock.advance(3601)
    assert visitor.post(f"download/{signed.pk}/").status_code == 404

    with django_capture_on_commit_callbacks(execute=True):
        links.revoke(made.link, ana)
    assert (visitor.patch(half, b"cd", 2).status_code, Upload.objects.get(name="half.csv").state) == (403, "cancelled")


@pytest.mark.parametrize("cause", ["outage", "long wait"])
def test_minutes_are_promised_only_while_they_are_likely(sandbox, waiting, ana, clock, cause):
    visitor = Visitor().enter(links.make(waiting, ana))
    assert "a few minutes" in visitor.give(API_KEY=SECRET, CNPJ_EMPRESA=CNPJ).text.partition("step-setup")[2]

    if cause == "outage":
        sandbox.outage()
        assert outages.confirm()
    else:
        clock.advance(11 * 60)

    step = visitor.get().text.partition("step-setup")[2]
    assert ("a few minutes" in step, "longer than usual" in step) == (False, True)


def test_a_key_without_a_label_is_put_into_words_or_pointed_out(sandbox, retail, ana, admin_client):
    retail.variables.update(label="")
    retail.variables.filter(key="CNPJ_EMPRESA").update(key="DB_HOST", kind="text")
    tenant = waiting_request(retail, ana)

    assert "only the key of API_KEY." in admin_client.get(reverse("customer:make", args=[tenant.pk])).text
    page = Visitor().enter(links.make(tenant, ana)).get().text
    assert ("<strong>Database server</strong>" in page, page.count("do not recognise this name")) == (True, 1)
