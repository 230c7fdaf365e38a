"""What staff do with links: their pages, mail, the command and the brand."""

import io
import random
import re

import pytest
from django.contrib.auth.models import Group, User
from django.core import mail
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command
from django.urls import reverse

from onboarding.models import Tenant
from onboarding.services import records
from onboarding.services.record_changes import ContactInput, RecordChange
from portal.accounts import groups
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.customer import branding, links
from portal.customer.models import Brand, SetupLink
from tests.onboarding.batches import sheets
from tests.onboarding.helpers import synced
from tests.portal.customer.visitor import CNPJ, OUR_WORDS, Visitor, token_in
from tests.support.editor import digest
from tests.support.servers import free_port
from tests.support.work import drain, onboard, reload, step

pytestmark = [pytest.mark.django_db, pytest.mark.database]
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def refusal(service, *args, **kwargs):
    with pytest.raises(ServiceError) as refused:
        service(*args, **kwargs)
    return refused.value.code


def shown_in(text):
    return links.Invitation(None, re.search(r"/setup/#(\w+)", text)[1], re.search(r"\b\d{4}-\d{4}(?![-\w])", text)[0])


def test_staff_see_a_link_once_and_then_how_far_the_customer_got(client, waiting, ana):
    client.force_login(ana.user)
    assert "The customer has no link" in client.get(waiting.get_absolute_url()).text
    url, fields = reverse("customer:make", args=[waiting.pk]), {"days": 7, "max_files": 1, "max_megabytes": 1}
    assert "mail" not in client.get(url).text.partition("<main")[2].lower()
    assert "nothing to do" in client.post(url, fields).text
    answer = client.post(url, fields | {"values": "on"})
    made = shown_in(answer.text)
    assert "no-store" in answer["Cache-Control"]
    page = client.get(waiting.get_absolute_url()).text
    assert ("Not yet" in page, made.token in page, made.code in page) == (True, False, False)

    visitor = Visitor().enter(made)
    assert ("Not yet" in client.get(waiting.get_absolute_url()).text, len(visitor.stages())) == (False, 2)
    link = SetupLink.objects.get()
    another = re.search(r">(\d{4}-\d{4})<", client.post(reverse("customer:add_code", args=[link.pk])).text)[1]
    for code in (another, made.code):
        Visitor().enter(links.Invitation(link, made.token, code))
    Visitor().enter(shown_in(client.post(reverse("customer:renew", args=[link.pk])).text))
    client.post(reverse("customer:revoke", args=[link.pk]))
    assert (links.live(waiting), refusal(links.renew, link, ana)) == ([], "out_of_date")


@pytest.mark.parametrize(
    ("steps", "lacking"),
    [
        (links.Steps(keys=["API_KEY"]), "onboarding.change_variables"),
        (links.Steps(agent=True), "onboarding.reveal_agent_token"),
        (links.Steps(agent=True), "onboarding.onboard_tenant"),
        (links.Steps(max_files=1), "filesrepo.upload_file"),
    ],
)
def test_a_link_takes_the_permission_of_every_step(sandbox, retail, ana, operator, steps, lacking):
    tenant = onboard(template=retail, variables={"API_KEY": "old"})
    link = links.make(tenant, operator, steps).link
    groups.grant(Group.objects.get(name="Operator"), groups.OPERATOR - {lacking, "filesrepo.replace_file"})
    actor = Actor("browser", User.objects.get(username="ana"))
    refusals = [refusal(links.make, tenant, actor, steps), refusal(links.renew, link, actor)]
    assert [*refusals, refusal(links.remind, link, actor)] == ["permission_denied"] * 3


def test_a_viewer_is_offered_nothing_and_refused_everything(client, waiting, ana):
    link = links.make(waiting, Actor.command()).link
    ana.user.groups.set([Group.objects.get(name="Viewer")])
    client.force_login(ana.user)
    page = client.get(waiting.get_absolute_url()).text
    assert ("Opened by the customer" in page, "/setup-links/" in page) == (True, False)
    targets = {"make": waiting.pk, "renew": link.pk, "remind": link.pk, "add_code": link.pk, "revoke": link.pk}
    assert {client.post(reverse(f"customer:{name}", args=[pk])).status_code for name, pk in targets.items()} == {403}


def test_an_adopted_tenant_is_asked_for_a_key_that_the_portal_has_not_read(client, sandbox, ana):
    sandbox.add_tenant("Antiga", "old")
    synced()
    client.force_login(ana.user)
    fields = {"days": 7, "max_files": 1, "max_megabytes": 1, "other_key": "DB_PASSWORD"}
    made = shown_in(client.post(reverse("customer:make", args=[Tenant.objects.get().pk]), fields).text)
    Visitor().enter(made).give(DB_PASSWORD="new")
    drain()
    assert sandbox.tenants()[0].variables == {"DB_PASSWORD": digest("new")}


def test_what_cannot_be_offered_is_refused_and_leaves_no_link(waiting, shared_agent, ana, settings):
    shared = onboard("Lua", "2", agent=shared_agent)
    assert refusal(links.make, shared, ana, links.Steps(agent=True)) == "setup_agent_not_own"
    assert refusal(links.make, waiting, ana, days=31) == "setup_days_invalid"
    assert refusal(links.make, waiting, ana, links.Steps(max_files=1001)) == "setup_limits_invalid"
    assert refusal(links.make, waiting, ana, links.Steps(keys=["api_key"])) == "setup_key_unknown"
    assert refusal(links.make, waiting, ana, by_mail=True) == "mail_not_set_up"
    settings.SEND_MAIL = True
    assert refusal(links.make, waiting, ana, by_mail=True) == "no_contact_to_mail"
    Tenant.objects.update(state="closed")
    assert refusal(links.make, waiting, ana) == "setup_takes_no_link"
    assert not SetupLink.objects.exists()


def test_a_reminder_carries_a_new_link_to_the_same_contact_and_keeps_the_code(waiting, mailing, ana, operator):
    branding.save("Dados & Cia", "#112233", None, operator)
    made = links.make(waiting, ana, by_mail=True, contact=mailing)
    drain()
    inside = Visitor().enter(links.Invitation(made.link, token_in(mail.outbox[0]), made.code))
    edited = [
        ContactInput("Financeiro", "contas@example.com"),
        ContactInput("Suporte", "ti@example.com", "11 5555-0100"),
    ]
    records.change_record(waiting, RecordChange(contacts=edited), operator)
    links.remind(made.link, ana)
    drain()

    first, reminder = mail.outbox
    assert (made.url, reminder.to, reminder.subject[:21]) == ("", ["ti@example.com"], "Dados & Cia: Lembrete")
    assert reminder.from_email == "Dados & Cia <no-reply@localhost>"
    assert not any(OUR_WORDS.search(each.message().as_string()) or made.code in each.body for each in mail.outbox)
    assert (Visitor().open(token_in(first)).status_code, inside.get().status_code) == (404, 200)
    Visitor().enter(links.Invitation(made.link, token_in(reminder), made.code))
    for _ in range(links.MAX_MAILS_AN_HOUR - 2):
        links.remind(made.link, ana)
    assert refusal(links.remind, made.link, ana) == "setup_mailed_too_often"


def test_nobody_else_is_mailed_once_the_chosen_contact_has_gone(admin_client, waiting, mailing, ana):
    made, visitor = links.make(waiting, ana, contact=mailing), Visitor()
    mailing.delete()
    assert "Mail me a code" not in visitor.open(made.token).text
    visitor.post("mail-code/")
    assert refusal(links.remind, made.link, ana) == "setup_contact_gone"
    drain()
    assert mail.outbox == []
    assert "no longer in the record" in admin_client.get(waiting.get_absolute_url()).text


def test_the_form_offers_to_ask_anew_only_for_what_is_not_missing(admin_client, waiting, ana):
    Visitor().enter(links.make(waiting, ana)).give(API_KEY="", CNPJ_EMPRESA=CNPJ)
    page = admin_client.get(reverse("customer:make", args=[waiting.pk])).text
    assert (re.findall(r'name="keys" value="(\w+)"', page), "every secret" in page) == (["CNPJ_EMPRESA"], False)


def test_a_mail_that_waits_for_its_server_spoils_no_link(client, waiting, mailing, ana, settings):
    working = settings.EMAIL_BACKEND
    settings.EMAIL_BACKEND, settings.EMAIL_PORT = "django.core.mail.backends.smtp.EmailBackend", free_port()
    made = links.make(waiting, ana)
    links.remind(made.link, ana)
    assert step().active
    Visitor().enter(made)
    client.force_login(ana.user)
    assert "mail server could not be reached" in client.get(waiting.get_absolute_url()).text

    copied, settings.EMAIL_BACKEND = links.renew(made.link, ana), working
    drain()
    Visitor().enter(copied)
    assert mail.outbox == []


def test_a_batch_invites_each_row_once_and_shows_the_links_that_it_cannot_mail(client, sandbox, ana, settings):
    settings.SEND_MAIL = True
    batch = sheets.start(sheets.customers(3), actor=ana)
    Tenant.objects.get(external_id="c1").contacts.create(email="ti@example.com")
    links.make(Tenant.objects.get(external_id="c2"), ana)
    client.force_login(ana.user)
    url = reverse("customer:invite_batch", args=[batch.pk])
    page = client.post(url, {"days": 3, "by_mail": "on"}).text
    assert (page.count("Copy the link"), page.count("on its way by mail")) == (1, 1)
    assert "No link was made" in client.post(url, {"days": 3}).text
    drain()
    assert "Cliente 0" in Visitor().enter(shown_in(page)).get().text
    assert [message.to for message in mail.outbox if "/setup/#" in message.body] == [["ti@example.com"]]
    SetupLink.objects.update(stamp="before-a-restore@1")
    assert links.uninvited(batch).count() == 3


def test_the_command_prints_a_link_and_its_code(waiting):
    def invite(*arguments):
        call_command("invite", *arguments, stdout=(printed := io.StringIO()), stderr=io.StringIO())
        return printed.getvalue()

    printed = invite("1042", "--files", "2")
    assert "http://127.0.0.1:8000/setup/#" in printed
    assert list(Visitor().enter(shown_in(printed)).stages()) == ["values", "setup", "token", "installed", "files"]
    for arguments in (["nobody"], ["1042", "--days", "0"], ["1042", "--mail"]):
        with pytest.raises(CommandError):
            invite(*arguments)
    assert reload(waiting).setup_links.count() == 1


def test_the_brand_takes_only_a_plain_image(admin_client, client):
    def save(content, **fields):
        logo = {"logo": SimpleUploadedFile("logo.png", content, "image/png")} if content else {}
        return admin_client.post(reverse("customer:brand"), {"name": "<Dados>", "colour": "#FFEE00", **logo, **fields})

    for content in (b'<svg xmlns="http://www.w3.org/2000/svg"/>', PNG + bytes(branding.MAX_LOGO_BYTES)):
        assert "must be a PNG" in save(content).text
    assert ("Write the colour" in save(PNG, colour="red;}").text, Brand.objects.count()) == (True, 0)
    assert [save(PNG).status_code, save(None).status_code] == [302, 302]
    logo = client.get("/setup/assets/logo")
    assert (logo.content, logo["Content-Type"], logo["X-Content-Type-Options"]) == (PNG, "image/png", "nosniff")
    assert "&lt;Dados&gt;" in client.get("/setup/").text
    assert "--solid: #ffee00; --on-solid: #000000" in client.get("/setup/assets/brand.css").text
    save(None, remove_logo="on")
    assert client.get("/setup/assets/logo").status_code == 404


def test_text_is_readable_in_any_colour():
    assert round(branding.contrast("#767676", "#ffffff"), 2) == 4.54
    chance = random.Random(1)
    for colour in ["#000000", "#ffffff", "#777777", *(f"#{chance.getrandbits(24):06x}" for _ in range(300))]:
        shades = branding.palette(colour)
        pairs = [(shades["on_solid"], colour), (shades["on_light"], "#f3f4f7"), (shades["on_dark"], "#1e2330")]
        assert all(branding.contrast(*pair) >= 4.5 for pair in pairs), colour


def test_an_agent_to_install_offers_a_link_once_until_there_is_one(sandbox, admin_client, ana):
    tenant = onboard()
    address = reverse("customer:make", args=[tenant.pk])

    def offers():
        page = admin_client.get(tenant.get_absolute_url()).text
        return page.count(address), address in page.partition('id="need-install_agent"')[2]

    assert offers() == (1, True)
    assert address in admin_client.get(reverse("onboarding:handover", args=[tenant.pk])).text
    links.make(tenant, ana)
    assert offers() == (1, False)
