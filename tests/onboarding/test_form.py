import json
from datetime import timedelta
from urllib.parse import urlencode

import pytest
from django.utils import timezone

from onboarding.models import Agent, State, Template, Tenant
from portal.crypto.models import Draft
from portal.jobs.models import Job
from tests.support.editor import Editor, digest
from tests.support.work import drain, onboard, reload

SECRET = " s3cret value "
DIGEST = digest(SECRET)
BASICS = {"name": "Padaria Sol", "template": "default", "agent": "dedicated"}


@pytest.fixture
def form(sandbox, admin_client, retail):
    return Editor(admin_client, "/admin/onboarding/tenant/add/")


def confirm(form):
    assert "What will be sent" in form.text, form.text
    form.press()
    drain()


def test_the_template_fills_in_its_rows_and_takes_back_only_untouched_ones(form, retail):
    retail.variables.create(key="MODE", default="fast")
    form.press("refresh", template=retail.pk)
    assert form.value("MODE") == "fast"
    assert form.row("API_KEY").select_one("[name$=secret]").has_attr("checked")

    form.set("API_KEY", value=SECRET).press("refresh", template="default")

    assert [row["data-key"] for row in form.soup.select("[data-key]")] == ["API_KEY"]


def test_a_secret_survives_errors_unchanged_and_is_never_echoed(form, retail, sandbox):
    form.press("refresh", template=retail.pk).set("API_KEY", value=SECRET).press()
    assert "Choose a dedicated agent or a shared one" in form.text
    form.press(name="Padaria Sol", agent="dedicated", domain="https://bi.example/")
    assert "Write the domain alone" in form.text

    confirm(form.press(domain=""))

    assert sandbox.tenants()[0].variables["API_KEY"] == DIGEST
    assert not any(SECRET.strip() in page for page in form.served)


def test_zero_and_ticked_empty_text_are_sent_and_a_blank_row_is_not(form, sandbox):
    form.press("refresh", paste='{"A": 0, "B": "x", "C": "x"}', paste_plain="on")
    form.set("B", empty="on").set("C", value="")

    confirm(form.press(**BASICS))

    assert sandbox.tenants()[0].variables == {"A": "0", "B": ""}


def test_a_pasted_key_is_secret_unless_a_flag_says_otherwise(form, retail, sandbox):
    pasted = '[{"key": "API_KEY", "value": 1}, {"key": "CNPJ_EMPRESA", "value": 2}, {"key": "NEW", "value": 3},'
    pasted += '{"key": "OPEN", "value": "two\\nlines", "is_secret": false}]'

    form.press("refresh", paste=pasted, template=retail.pk)
    confirm(form.press(name="Padaria Sol", agent="dedicated"))

    assert sorted(sandbox.tenants()[0].secret_keys) == ["API_KEY", "NEW"]
    assert sandbox.tenants()[0].variables["OPEN"] == "two\nlines"


@pytest.mark.parametrize(
    ("pasted", "key", "message"),
    [
        ('{"A": null}', "A", "null is not a value"),
        ('[{"value": "x"}]', "", "has no key"),
        ("A=1\nA=2", "A", "A appears more than once"),
        ('{"{A}": "x"}', "{A}", "no spaces or braces"),
        ('{"A": "\\u0000"}', "A", "not text"),
        ('{"A": "\\ud800", "B": null}', "A", "not text"),
    ],
)
def test_a_bad_variable_is_refused_at_its_row(form, pasted, key, message):
    form.press(paste=pasted, **BASICS)

    assert message in form.row(key).text
    assert message in form.press().row(key).text


def test_unreadable_pasted_text_stops_the_form_and_is_not_echoed(form):
    form.press(paste='{"A": "hunter2', **BASICS)

    assert "The JSON breaks at line 1" in form.text and "hunter2" not in form.served[-1]


def test_a_required_variable_cannot_be_left_out(form, retail):
    form.press(**BASICS | {"template": retail.pk})

    assert "API_KEY is required" in form.row("API_KEY").text


def test_check_digits_and_look_alikes_only_warn(form, retail, sandbox):
    onboard("Padaria Sól", "1")

    form.press(**BASICS | {"name": "PADARIA SOL 1042", "template": retail.pk}, paste="API_KEY=k\nCNPJ_EMPRESA=123")

    assert "CNPJ check digits" in form.text and "resembles “Padaria Sól”" in form.text
    confirm(form)
    assert len(sandbox.tenants()) == 2


def test_a_blank_external_id_is_generated_and_shown_before_sending(form, sandbox):
    review = form.press(**BASICS).text

    confirm(form)

    assert sandbox.tenants()[0].external_id in review


def test_an_external_id_in_use_is_refused(form):
    onboard("Outra", "1042")

    assert "belongs to “Outra”" in form.press(**BASICS, external_id=" 1042\u200b").text


def test_confirming_twice_makes_one_request(form, admin_client):
    form.press(**BASICS)

    answers = [admin_client.post(form.url, form.fields) for _ in range(2)]

    assert [answer.url for answer in answers] == [Tenant.objects.get().get_absolute_url()] * 2
    assert Job.objects.count() == 1


def test_what_was_changed_after_the_review_is_not_sent_unseen(form, admin_client):
    form.press(**BASICS)
    Editor(admin_client, form.url.removesuffix("review/")).press(name="Outro nome")

    assert "changed in another tab" in form.press().text
    assert not Tenant.objects.exists()


def test_another_customers_dedicated_agent_is_not_offered(form, shared_agent):
    agent = onboard("Outra", "1").agent

    form.press(**BASICS | {"agent": agent.pk})

    assert [each["value"] for each in form.soup.select("[name=agent]")] == ["dedicated", str(shared_agent.pk)]
    assert "Nothing was sent" in form.text


def test_nor_can_its_token_be_registered_as_shared(sandbox, admin_client):
    agent = onboard().agent

    page = admin_client.post("/admin/onboarding/agent/add/", {"name": "Nuvem", "token": agent.token}).text

    assert "This is the token of the agent" in page and not Agent.objects.shared().exists()


def test_a_shared_agent_is_renamed_without_retyping_its_token(shared_agent, admin_client):
    admin_client.post(f"/admin/onboarding/agent/{shared_agent.pk}/edit/", {"name": "Nuvem 2", "token": ""})

    assert (reload(shared_agent).name, reload(shared_agent).token) == ("Nuvem 2", shared_agent.token)


def test_a_refused_request_is_corrected_without_retyping_its_secret(sandbox, admin_client, retail):
    tenant = onboard("Acme", template=retail, variables={"API_KEY": SECRET})
    form = Editor(admin_client, f"/admin/onboarding/tenant/{tenant.pk}/correct/")
    assert "has this name" in form.soup.select_one("#id_name_error").text

    assert "cannot be made visible" in form.set("API_KEY", secret="").press(name="Acme 1042").text
    confirm(form.set("API_KEY", secret="on").press())

    assert (reload(tenant).state, sandbox.tenants()[0].variables["API_KEY"]) == (State.PROVISIONED, DIGEST)
    assert not any(SECRET.strip() in page for page in form.served)


def test_the_form_keeps_the_external_id_while_a_tenant_may_exist(sandbox, admin_client):
    tenant = onboard(template=99)

    confirm(Editor(admin_client, f"/admin/onboarding/tenant/{tenant.pk}/correct/").press(**BASICS, external_id="new"))

    assert [each.external_id for each in sandbox.tenants()] == ["1042"]


def test_a_draft_is_its_owners_alone_and_expires(form, client, django_user_model):
    client.force_login(django_user_model.objects.create_superuser("other"))
    assert "has expired" in client.get(form.url, follow=True).text

    Draft.objects.update(expires_at=timezone.now() - timedelta(seconds=1))

    assert "has expired" in form.press(**BASICS).text


@pytest.mark.parametrize(("template", "group", "saved"), [("1", "", 1), ("", "2", 1), ("1", "2", 0), ("", "", 0)])
def test_a_catalogue_entry_has_one_id_and_never_both(admin_client, template, group, saved):
    fields = {"name": "ERP", "platform_template": template, "platform_group": group}

    page = admin_client.post(
        "/admin/onboarding/template/add/", fields | {"variables-TOTAL_FORMS": 0, "variables-INITIAL_FORMS": 0}
    )

    assert (Template.objects.count(), "never both" in page.text) == (saved, not saved)


def test_discarding_a_request_also_erases_an_open_correction(sandbox, admin_client):
    tenant = onboard("Acme", variables={"API_KEY": SECRET})
    form = Editor(admin_client, f"/admin/onboarding/tenant/{tenant.pk}/correct/")

    admin_client.post(f"/admin/onboarding/tenant/{tenant.pk}/discard/")

    assert not Draft.objects.exists() and "has expired" in form.press(name="Acme 2").text


def test_a_kept_secret_is_uncovered_only_by_typing_it_again(form, sandbox):
    form.press("refresh", paste="PASSWORD=hunter2").set("PASSWORD", secret="")

    for _ in range(2):
        assert "cannot be made visible" in form.press(**BASICS).row("PASSWORD").text
    assert not any("hunter2" in page for page in form.served)
    confirm(form.set("PASSWORD", value="hunter2").press())

    assert sandbox.tenants()[0].variables == {"PASSWORD": "hunter2"}


def test_pasting_before_choosing_the_template_gives_the_same_as_after(form, retail, sandbox):
    form.press("refresh", paste="API_KEY=k\nCNPJ_EMPRESA=1\nOTHER=x")

    confirm(form.press(**BASICS | {"template": retail.pk}))

    assert sandbox.tenants()[0].variables == {"API_KEY": digest("k"), "CNPJ_EMPRESA": "1", "OTHER": digest("x")}


def test_a_secret_that_was_typed_stays_one_whatever_the_template_says(form, retail):
    form.press("add").set("", key="CNPJ_EMPRESA", value="hunter2").press("refresh")

    assert "hunter2" not in form.press(**BASICS | {"template": retail.pk}).served[-1]


@pytest.mark.parametrize(
    ("line", "answers", "sent"),
    [
        ("A=hunter2 #12", ["Yes"], "hunter2 #12"),
        ("A=hunter2 #12", ["No"], "hunter2"),
        ("A= #hunter2", ["Yes"], "#hunter2"),
        ("A= #hunter2", ["No"], ""),
        ("A=“hunter2”", ["Yes"], "“hunter2”"),
        ("A=“hunter2”", ["No"], "hunter2"),
        ("A=hunter2\u200b", ["Yes"], "hunter2\u200b"),
        ('{"A": "hunter2\u200b"}', ["No"], "hunter2"),
        ("A=“hunter2”\u200b # note", ["No", "No", "No"], "hunter2"),
    ],
)
def test_a_line_with_two_readings_is_asked_about_without_being_shown(form, sandbox, line, answers, sent):
    form.press(paste=line, **BASICS).press()
    for answer in answers:
        form.answer("A", answer).press()

    confirm(form)

    assert sandbox.tenants()[0].variables == {"A": digest(sent)}
    assert not any("hunter2" in page for page in form.served)


@pytest.mark.parametrize(
    ("typed", "answer", "sent"),
    [
        ({"value": "a\u200bb"}, "No", "ab"),
        ({"value": "ab\r\n"}, "No", "ab"),
        ({"value": "\r\nab"}, "Yes", "\nab"),
        ({"value": "ab", "empty": "on"}, "Send it empty", ""),
        ({"value": "ab", "empty": "on"}, "what I typed", "ab"),
    ],
)
def test_so_is_a_typed_value(form, sandbox, typed, answer, sent):
    form.press("add").set("", key="A", secret="", **typed).press(**BASICS)

    confirm(form.answer("A", answer).press())

    assert sandbox.tenants()[0].variables == {"A": sent}


def test_a_value_that_is_left_alone_keeps_its_own_kind_of_line_break(form, sandbox):
    form.press("refresh", paste=json.dumps({"A": "\na\r\nb\rc"}), paste_plain="on").press("refresh")

    confirm(form.press(**BASICS))

    assert sandbox.tenants()[0].variables == {"A": "\na\r\nb\rc"}


def test_an_autosaved_form_is_there_when_the_page_is_opened_again(form, admin_client, retail, sandbox):
    form.press("refresh", template=retail.pk).set("API_KEY", value=SECRET).autosave(name="Padaria Sol")

    again = Editor(admin_client, form.url)
    confirm(again.press(agent="dedicated"))

    assert (sandbox.tenants()[0].nome, sandbox.tenants()[0].variables["API_KEY"]) == ("Padaria Sol", DIGEST)
    assert not any(SECRET.strip() in page for page in again.served)


def test_a_half_typed_secret_that_was_autosaved_and_then_deleted_is_not_sent(form, retail, sandbox):
    form.press("refresh", template=retail.pk).set("API_KEY", value=SECRET).press("refresh")
    form.set("API_KEY", value="ha").autosave()

    confirm(form.set("API_KEY", value="").press(name="Padaria Sol", agent="dedicated"))

    assert sandbox.tenants()[0].variables["API_KEY"] == DIGEST


def test_the_most_variables_at_their_longest_reach_the_platform(form, sandbox):
    variables = {f"KEY_{number}": f"{number:03}" + "€" * 19_997 for number in range(200)}
    form.press("refresh", paste=json.dumps(variables, ensure_ascii=False), paste_plain="on")
    body = urlencode(form.fields | BASICS | {"action": "submit"}, doseq=True)

    answer = form.client.post(form.url, body, content_type="application/x-www-form-urlencoded")
    confirm(Editor(form.client, answer.url))

    assert sandbox.tenants()[0].variables == variables


def test_the_template_that_has_just_failed_is_not_preselected(sandbox, admin_client):
    tenant = onboard(template=66)

    assert not Editor(admin_client, f"/admin/onboarding/tenant/{tenant.pk}/apply/").fields.get("template")
