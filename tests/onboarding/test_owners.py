"""What an owner is told, and what becomes of their customers when they leave."""

from datetime import timedelta

import pytest
import time_machine
from django.contrib.auth.models import Group, User
from django.utils import timezone, translation

from onboarding.batches import controls
from onboarding.batches.importing import importer
from onboarding.batches.rollouts import previews
from onboarding.models import Load, State, Tenant, TenantJob
from onboarding.services import digest, mail, tokens
from onboarding.services.locks import lock_tenant
from onboarding.services.permissions import ONBOARD
from onboarding.services.record_changes import RecordChange
from onboarding.services.records import change_record
from portal.accounts import groups, people
from portal.audit.models import Event
from portal.audit.trail import Actor
from portal.core.messages import Message
from portal.customer import links
from portal.customer.models import SetupLink
from tests.onboarding.batches import rollouts, sheets
from tests.onboarding.test_record_pages import OVERDUE, needy
from tests.onboarding.test_records import adopted
from tests.support.work import drain, onboard, reload, request_tenant

pytestmark = pytest.mark.database


@pytest.fixture
def colleague(db, settings):
    settings.SEND_MAIL = True
    return User.objects.create_superuser("colega", "colega@example.com")


def after_a_job(tenant, **columns):
    with lock_tenant(tenant.pk) as locked:
        vars(locked).update(columns)
        mail.notify_owner_of_new_needs(locked)
    drain()


def test_mail_goes_to_whoever_owns_the_tenant_now(sandbox, operator, colleague, mailoutbox):
    change_record(request_tenant(actor=operator), RecordChange(owner="colega@example.com"), operator)
    drain()
    assert [message.to for message in mailoutbox] == [[colleague.email]]


def test_an_adopted_tenants_owner_hears_of_each_new_failure_in_their_language(operator, colleague, mailoutbox):
    tenant = adopted()
    with translation.override("pt-br"):
        change_record(tenant, RecordChange(owner="colega"), operator)
    for load in (Load.OFFLINE, Load.OFFLINE, Load.REQUESTED, Load.OFFLINE):
        after_a_job(tenant, load=load)
    assert [message.subject for message in mailoutbox] == ["Padaria Sol: Agente offline"] * 2


def test_an_owner_is_written_to_in_the_language_of_their_sign_in(client, colleague, mailoutbox):
    colleague.set_password("a long passphrase")
    colleague.save()
    client.post("/admin/login/", {"login": "colega", "password": "a long passphrase"}, HTTP_ACCEPT_LANGUAGE="pt-BR")
    translation.deactivate()
    # As the API leaves it, when the calling program names no language.
    tenant = adopted(owner=colleague, mail_language="en")

    after_a_job(tenant, load=Load.OFFLINE)
    after_a_job(tenant, variables_unconfirmed=True)

    subjects = [message.subject.removeprefix("Padaria Sol: ") for message in mailoutbox]
    assert (subjects, mail.languages()[colleague.pk]) == (["Agente offline", "Variáveis não confirmadas"], "pt-br")


def test_who_imported_a_sheet_hears_only_of_what_the_customer_ran_into(colleague, mailoutbox):
    tenant = adopted(adopted=False, state=State.PROVISIONED, owner=colleague)
    after_a_job(tenant, load=Load.OFFLINE)
    assert mailoutbox == []

    after_a_job(tenant, failures={TenantJob.SEND_VALUES: Message("sample", "Refused.")})
    mail.tell_owner(tenant, Message("sample", "The link is locked. Make another."))
    drain()
    assert [message.subject for message in mailoutbox] == [
        "Padaria Sol: Problem sending the customer's values",
        "Padaria Sol: The link is locked",
    ]


def test_the_digest_goes_once_a_day_and_only_while_something_is_late(operator, colleague, mailoutbox):
    late, finished = needy("Atrasada", "first_load"), adopted("Pronta")
    change_record(finished, RecordChange(owner="colega", due=OVERDUE), operator)
    noon = timezone.localtime().replace(hour=12)
    sent = []
    for day in range(3):
        with time_machine.travel(noon + timedelta(days=day)):
            for _ in range(2):
                digest.queue_digests()
                digest.queue_digests()
                drain()
        sent.append(len(mailoutbox))
        change_record(late, RecordChange(owner="colega", due=OVERDUE), operator)

    assert sent == [0, 1, 2]
    assert (mailoutbox[0].to, mailoutbox[0].subject) == ([colleague.email], "Your late customers: 1")
    assert mailoutbox[0].body.startswith("Atrasada\nWas due 2020-01-01 · First load pending")


@pytest.mark.parametrize("to_someone", [True, False])
def test_deactivating_a_person_hands_over_their_customers(operator, colleague, to_someone):
    owned, closed = adopted(owner=colleague), adopted("Fechada", owner=colleague, state=State.CLOSED)
    heir, colleague.is_active = operator.user if to_someone else None, False

    people.save(colleague, [], operator, heir=heir)

    assert (reload(owned).owner, reload(closed).owner) == (heir, colleague)
    assert Event.objects.get(action="person.work_handed_over").detail["tenants"] == 1


def deactivate(person, actor, heir):
    person.is_active = False
    people.save(person, [], actor, heir=heir)
    drain()


@pytest.mark.django_db(transaction=True)
def test_an_heir_gets_the_batches_and_a_rollout_waits_for_their_consent(
    sandbox, operator, colleague, mailoutbox, admin_client
):
    leaver, heir = Actor("browser", colleague, "colega"), operator.user
    rollout = rollouts.preview("load", rollouts.adopt(sandbox, 2), leaver)
    previews.confirm(rollout, leaver, trial=False, starts_at=timezone.now() + timedelta(days=7))
    sheet, _job = importer.queue(sheets.plan_of(sheets.customers(1, start=7)), "clientes.csv", leaver)
    assert "that they own: 2" in admin_client.get(f"/admin/auth/user/{colleague.pk}/change/").text

    deactivate(colleague, operator, heir)

    assert [(reload(each).owner, reload(each).state) for each in (rollout, sheet)] == [
        (heir, "paused"),
        (heir, "finished"),
    ]
    assert (Tenant.objects.get(external_id="c7").owner, rollouts.loads(sandbox)) == (heir, [0, 0, 0])
    assert sorted((each.subject, *each.to) for each in mailoutbox) == [
        (f"{rollout}: Paused", heir.email),
        (f"{sheet}: Finished", heir.email),
    ]
    worklists = [admin_client.get("/admin/", {"owner": owner}).text for owner in ("", "me", "none")]
    assert ["resume it in their own name" in text for text in worklists] == [True, True, False]
    controls.reschedule(rollout, operator)
    drain()
    assert set(Event.objects.filter(action="tenant.load_requested").values_list("who", flat=True)) == {"admin"}


LOSSES = {
    "leaves": lambda person, group, admin: deactivate(person, admin, admin.user),
    "leaves the group": lambda person, group, admin: people.save(person, [], admin),
    "group loses one": lambda person, group, admin: people.save_group(group, "Suporte", {ONBOARD}, admin),
    "group is deleted": lambda person, group, admin: people.delete_group(group, admin),
}


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("loss", LOSSES)
def test_owners_hear_once_of_the_set_up_links_that_died(sandbox, operator, mailoutbox, admin_client, settings, loss):
    person, group = User.objects.create_user("colega", is_staff=True), Group.objects.create(name="Suporte")
    groups.grant(group, groups.OPERATOR)
    person.groups.add(group)
    tenants = [onboard(f"Loja {n}", f"l{n}", actor=operator) for n in range(4)]
    made = [links.make(tenant, Actor("browser", person, "colega")).link for tenant in tenants[:3]]
    others = links.make(tenants[3], Actor.command()).link
    # Its customer has finished, so nobody need renew this one.
    tokens.mark_installed(tenants[2], operator)
    drain()
    mailoutbox.clear()
    settings.SEND_MAIL = True

    LOSSES[loss](person, group, operator)
    people.save_group(Group(), "Unrelated", set(), operator)
    drain()

    assert list(SetupLink.objects.inviting()) == [others]
    assert [(each.to, "to renew or revoke: 2" in each.body) for each in mailoutbox] == [([operator.user.email], True)]
    links.renew(made[0], operator)
    assert admin_client.get("/admin/").context["orphaned_links"].get() == made[1]
    mine = admin_client.get("/admin/", {"owner": "me"}).text
    assert ("colega made it" in mine, f"/{made[1].pk}/renew/" in mine) == (True, True)
