import hashlib
from datetime import timedelta

import pytest
from django.utils import timezone

from onboarding.models import Agent, State, Template, Tenant
from portal.jobs.models import Job
from portal.vault.models import Draft
from tests.support.editor import Editor
from tests.support.work import drain, onboard, reload

SECRET = " s3cret value "
DIGEST = f"sha256:{hashlib.sha256(SECRET.encode()).hexdigest()}"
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
    assert form.row("MODE").select_one("[name$=value]")["value"] == "fast"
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
    form.press("refresh", paste='{"A": 0, "B": "x", "C": "x"}')
    for key in "ABC":
        form.set(key, secret="")
    form.press("refresh").set("B", value="", empty="on").set("C", value="")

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


def open_variables(client, tenant):
    url = client.post(f"/admin/onboarding/tenant/{tenant.pk}/variables/").url
    drain()
    return Editor(client, url)


def test_the_variable_editor_asks_again_for_every_secret(sandbox, admin_client, retail):
    editor = open_variables(admin_client, onboard(template=retail, variables={"API_KEY": "old"}))
    assert "its shape is assumed" in editor.text

    editor.set("CNPJ_EMPRESA", value="1").set("API_KEY", empty="on").press()
    assert "Type this secret again" in editor.row("API_KEY").text
    editor.set("API_KEY", value=SECRET).press()
    drain()

    assert sandbox.tenants()[0].variables == {"API_KEY": DIGEST, "CNPJ_EMPRESA": "1"}
    assert Tenant.objects.get().empty_variables == []


def test_unconfirmed_variables_are_resent_without_retyping(sandbox, admin_client, retail):
    sandbox.configure(variables_survive_failure=False)
    sandbox.fault("POST /tenants", "fail_apply")
    tenant = onboard(template=retail, variables={"API_KEY": SECRET, "CNPJ_EMPRESA": "1"})

    editor = open_variables(admin_client, tenant).press()
    drain()

    assert sandbox.tenants()[0].variables == {"API_KEY": DIGEST, "CNPJ_EMPRESA": "1"}
    assert (reload(tenant).variables_unconfirmed, tenant.variables.get(key="API_KEY").value) == (False, None)
    assert not any(SECRET.strip() in page for page in editor.served)


def test_a_catalogue_secret_that_hec_shows_in_clear_stays_out_of_pages_and_is_kept(sandbox, admin_client, retail):
    tenant = onboard(template=retail)
    sandbox.edit_tenant(tenant.platform_id, variables={"API_KEY": "typed-in-hec"})

    editor = open_variables(admin_client, tenant).set("CNPJ_EMPRESA", value="1").press()
    drain()

    assert sandbox.tenants()[0].variables == {"API_KEY": "typed-in-hec", "CNPJ_EMPRESA": "1"}
    assert not any(
        "typed-in-hec" in page for page in [*editor.served, admin_client.get(tenant.get_absolute_url()).text]
    )


def test_discarding_a_request_also_erases_an_open_correction(sandbox, admin_client):
    tenant = onboard("Acme", variables={"API_KEY": SECRET})
    form = Editor(admin_client, f"/admin/onboarding/tenant/{tenant.pk}/correct/")

    admin_client.post(f"/admin/onboarding/tenant/{tenant.pk}/discard/")

    assert not Draft.objects.exists() and "has expired" in form.press(name="Acme 2").text
