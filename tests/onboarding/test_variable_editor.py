import pytest

from onboarding.models import Template, Tenant
from onboarding.services import applying
from onboarding.services.tenant_requests import TemplateChoice
from portal.jobs.models import Job
from portal.upstream import findings
from portal.upstream.models import Finding
from tests.support.editor import Editor, digest
from tests.support.work import drain, onboard, reload

SECRET = " s3cret value "
DIGEST = digest(SECRET)


@pytest.fixture
def erp(sandbox, db):
    return onboard(template=12, variables={"DB_HOST": "a", "DB_USER": "b"})


@pytest.fixture
def shop(sandbox, retail):
    return onboard(template=retail, variables={"API_KEY": "old", "CNPJ_EMPRESA": "1"})


def send(editor):
    assert "What will be sent" in editor.press().text, editor.text
    editor.press()
    drain()
    return editor


def open_variables(client, tenant):
    url = client.post(f"/admin/onboarding/tenant/{tenant.pk}/variables/").url
    drain()
    return Editor(client, url)


def test_the_variable_editor_asks_again_for_every_secret(sandbox, admin_client, retail):
    editor = open_variables(admin_client, onboard(template=retail, variables={"API_KEY": "old"}))
    assert "Type every secret again" in editor.text

    editor.set("CNPJ_EMPRESA", value="1").set("API_KEY", empty="on").press()
    assert "Type this secret again" in editor.row("API_KEY").text
    send(editor.set("API_KEY", value=SECRET))

    assert sandbox.tenants()[0].variables == {"API_KEY": DIGEST, "CNPJ_EMPRESA": "1"}
    assert Tenant.objects.get().empty_variables == []


def test_unconfirmed_variables_are_resent_without_retyping(sandbox, admin_client, retail):
    sandbox.configure(variables_survive_failure=False)
    sandbox.fault("POST /tenants", "fail_apply")
    tenant = onboard(template=retail, variables={"API_KEY": SECRET, "CNPJ_EMPRESA": "1"})

    editor = send(open_variables(admin_client, tenant))

    assert sandbox.tenants()[0].variables == {"API_KEY": DIGEST, "CNPJ_EMPRESA": "1"}
    assert (reload(tenant).variables_unconfirmed, tenant.variables.get(key="API_KEY").value) == (False, None)
    assert not any(SECRET.strip() in page for page in editor.served)


def test_a_catalogue_secret_that_hec_shows_in_clear_stays_out_of_pages_and_is_kept(sandbox, admin_client, retail):
    tenant = onboard(template=retail)
    sandbox.edit_tenant(tenant.platform_id, variables={"API_KEY": "typed-in-hec"})

    editor = send(open_variables(admin_client, tenant).set("CNPJ_EMPRESA", value="1"))

    assert sandbox.tenants()[0].variables == {"API_KEY": "typed-in-hec", "CNPJ_EMPRESA": "1"}
    assert not any(
        "typed-in-hec" in page for page in [*editor.served, admin_client.get(tenant.get_absolute_url()).text]
    )


def test_the_review_shows_only_what_changes_with_the_forms_warnings(sandbox, admin_client, shop):
    editor = open_variables(admin_client, shop).set("CNPJ_EMPRESA", value="123").set("API_KEY", value=SECRET)

    review = editor.press().text

    assert "CNPJ_EMPRESA Until now 1 From now on 123" in review
    assert "CNPJ check digits" in review and "API_KEY begins or ends with a space" in review
    assert SECRET.strip() not in editor.served[-1] and not Job.objects.active().exists()


def test_an_editor_left_as_it_is_sends_nothing(admin_client, erp):
    assert "Nothing has changed" in open_variables(admin_client, erp).press().text


def test_what_is_left_alone_is_neither_judged_nor_altered(sandbox, admin_client, erp):
    odd = {"key": "two words", "value": "a\u200b\r\nb\x01", "description": "two  spaces"}
    sandbox.edit_tenant(erp.platform_id, variables=[odd])

    send(open_variables(admin_client, erp).set("DB_HOST", value="new"))

    [remote] = sandbox.tenants()
    assert (remote.variables["two words"], remote.descriptions["two words"]) == (odd["value"], odd["description"])
    assert remote.variables["DB_HOST"] == "new"


def test_ticking_empty_on_a_filled_row_empties_it(sandbox, admin_client, erp):
    send(open_variables(admin_client, erp).set("DB_HOST", empty="on"))

    assert sandbox.tenants()[0].variables["DB_HOST"] == ""


def test_only_the_tenants_own_agent_is_offered_or_taken(sandbox, admin_client, erp):
    foreign = onboard("Outra", "2").platform_agent_id
    editor = open_variables(admin_client, erp).press("add")
    assert [each["value"] for each in editor.row("").select("option")] == ["", erp.platform_agent_id]

    editor.set("", key="DB_HOST", value="local", secret="", agent=foreign).press()
    assert "not this tenant's" in editor.row("DB_HOST", 1).text
    editor.fields[editor.row("DB_HOST", 1).find("select")["name"]] = erp.platform_agent_id
    send(editor)
    assert sandbox.tenants()[0].overrides == {"DB_HOST": [{"agent_id": int(erp.platform_agent_id), "value": "local"}]}

    editor = open_variables(admin_client, erp)
    send(editor.press(editor.row("DB_HOST", 1).button["value"]))
    assert sandbox.tenants()[0].overrides == {}


def test_after_a_rescue_the_catalogues_defaults_and_descriptions_are_offered(sandbox, admin_client, operator):
    template = Template.objects.create(name="ERP", platform_template="12")
    template.variables.create(key="DB_HOST", default="localhost", description="The ERP's server")
    template.variables.create(key="DB_PORT", default="1433")
    tenant = onboard(template=66)
    applying.request_apply(tenant, TemplateChoice.of(template), operator)
    drain()

    send(open_variables(admin_client, tenant))

    [remote] = sandbox.tenants()
    assert (remote.variables["DB_HOST"], remote.variables["DB_PORT"]) == ("localhost", "1433")
    assert remote.descriptions["DB_HOST"] == "The ERP's server"


def test_a_required_variable_that_was_left_empty_is_not_offered_as_empty(sandbox, admin_client):
    template = Template.objects.create(name="ERP", platform_template="12")
    template.variables.create(key="DB_HOST", required=True)

    editor = open_variables(admin_client, onboard(template=template))

    assert not editor.row("DB_HOST").select("[name$=-empty][checked]")
    assert editor.row("DB_USER").select("[name$=-empty][checked]")
    send(editor.set("DB_HOST", value="erp"))
    assert sandbox.tenants()[0].variables["DB_HOST"] == "erp"


def test_a_secret_that_a_failed_apply_has_erased_is_asked_for(sandbox, admin_client, operator, shop):
    sandbox.configure(variables_survive_failure=False)
    sandbox.fault("POST /tenant/templates/apply", "fail_apply")
    for _ in range(2):
        applying.request_apply(shop, TemplateChoice.asked_for(shop), operator)
        drain()

    editor = open_variables(admin_client, shop).press()
    assert "Type this secret again" in editor.row("API_KEY").text
    send(editor.set("API_KEY", value=SECRET))

    assert sandbox.tenants()[0].variables == {"API_KEY": DIGEST, "CNPJ_EMPRESA": "1"}
    assert not reload(shop).variables_unconfirmed


def test_two_editors_that_change_different_variables_both_count(sandbox, admin_client, erp):
    first, second = open_variables(admin_client, erp), open_variables(admin_client, erp)

    send(first.set("DB_HOST", value="first"))
    send(second.set("DB_USER", value="second"))

    assert sandbox.tenants()[0].variables == {"DB_HOST": "first", "DB_USER": "second", "DB_PASSWORD": ""}


@pytest.mark.parametrize("already_reviewing", [False, True])
@pytest.mark.parametrize(("answer", "stays"), [("Theirs: first", "first"), ("Mine", "second")])
def test_the_second_editor_of_one_variable_is_asked(sandbox, admin_client, erp, already_reviewing, answer, stays):
    first, second = open_variables(admin_client, erp), open_variables(admin_client, erp)
    second.set("DB_HOST", value="second").set("DB_USER", value="second")
    if already_reviewing:
        second.press()
    send(first.set("DB_HOST", value="first"))

    assert "Someone else changed this" in second.press().press().row("DB_HOST").text
    send(second.answer("DB_HOST", answer))

    assert sandbox.tenants()[0].variables == {"DB_HOST": stays, "DB_USER": "second", "DB_PASSWORD": ""}


def test_retyping_an_old_secret_does_not_undo_a_new_one_unasked(sandbox, admin_client, shop):
    first, second = open_variables(admin_client, shop), open_variables(admin_client, shop)
    send(first.set("API_KEY", value="rotated"))

    second.set("API_KEY", value="old").set("CNPJ_EMPRESA", value="2").press()
    assert "Someone else sent this secret" in second.row("API_KEY").text
    assert "Type this secret again" in second.answer("API_KEY", "Theirs").press().row("API_KEY").text
    send(second.set("API_KEY", value="rotated"))

    assert sandbox.tenants()[0].variables == {"API_KEY": digest("rotated"), "CNPJ_EMPRESA": "2"}


def test_pressing_change_twice_opens_the_editor_both_times(admin_client, erp):
    urls = [admin_client.post(f"/admin/onboarding/tenant/{erp.pk}/variables/").url for _ in range(2)]
    drain()

    assert [Editor(admin_client, url).value("DB_HOST") for url in urls] == ["a", "a"]


def test_confirming_twice_makes_one_change_and_no_error(admin_client, erp):
    editor = open_variables(admin_client, erp).set("DB_HOST", value="new").press()
    del editor.fields["csrfmiddlewaretoken"]

    pages = [admin_client.post(editor.url, editor.fields, follow=True) for _ in range(2)]

    assert [(page.redirect_chain[-1][0], list(page.context["messages"])) for page in pages] == [
        (erp.get_absolute_url(), [])
    ] * 2
    assert Job.objects.filter(kind="change_variables").count() == 1


def test_where_the_call_merges_only_the_changed_variable_is_asked_for(sandbox, admin_client, shop):
    sandbox.configure(put_replaces=False)
    Finding.objects.create(point=findings.PUT_MERGES, result="yes")
    editor = open_variables(admin_client, shop)
    assert "Type every secret" not in editor.text

    send(editor.set("CNPJ_EMPRESA", value="2"))
    assert sandbox.tenants()[0].variables == {"API_KEY": digest("old"), "CNPJ_EMPRESA": "2"}

    editor = open_variables(admin_client, shop).set("API_KEY", description="Sent with its value").press()
    assert "Type this secret again" in editor.row("API_KEY").text
