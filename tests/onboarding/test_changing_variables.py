"""The jobs that read and change a tenant's variables, against a platform that answers oddly or has moved on."""

import pytest
from django.db import OperationalError, connection

from onboarding.models import Load
from onboarding.services import decisions, tokens, variables
from onboarding.services.needs import steps
from onboarding.services.validation import VariableInput
from portal.core.errors import ServiceError
from portal.core.messages import render_message
from portal.jobs.models import Job
from portal.upstream import findings
from portal.upstream.models import Finding
from tests.onboarding.batches.rollouts import preview
from tests.support.editor import digest
from tests.support.work import drain, onboard, reload, step

pytestmark = [pytest.mark.django_db, pytest.mark.database]
LIST, PUT = "GET /tenants", "PUT /tenants"
FIRST = "data.0.development_variables.0"


@pytest.fixture
def tenant(sandbox):
    return onboard(template=12, domain="bi.example", variables={"DB_HOST": "a", "DB_USER": "b"})


@pytest.fixture
def merging(sandbox, db):
    sandbox.configure(put_replaces=False)
    Finding.objects.create(point=findings.PUT_MERGES, result="yes")


@pytest.fixture
def change(operator):
    def run(tenant, *values, removed=()):
        variables.request_change(tenant, list(values), list(removed), operator)
        drain()
        return render_message(tenant.jobs().filter(kind="change_variables").latest("pk").error)

    return run


def plain(key, value, agent=""):
    return VariableInput(key, value, False, agent=agent)


def test_the_external_id_survives_a_change(sandbox, tenant, change):
    assert change(tenant, plain("DB_HOST", "new")) == ""

    assert sandbox.tenants()[0].external_id == "1042"
    assert reload(tenant).variables_read_at


def test_an_external_id_that_the_change_lost_is_reported(sandbox, tenant, change):
    sandbox.fault(LIST, "edit", after=1, times=2, edits={"data.0.external_id": None})

    assert "differ from what was sent: external_id" in change(tenant, plain("DB_HOST", "new"))


@pytest.mark.parametrize(
    ("edits", "reason"),
    [
        ({"data.0.external_id": "another"}, "known id and external_id"),
        ({"data.0.external_id": None, "data.0.nome": "Outra"}, "known id and external_id"),
        ({"data.0.external_id": {}}, "unexpected shape"),
        ({"data.0.nome": None}, "unexpected shape"),
        ({"data.0.dominio": []}, "unexpected shape"),
        ({f"{FIRST}.key": None}, "Use HEC"),
        ({f"{FIRST}.key": "DB_USER"}, "Use HEC"),
        ({f"{FIRST}.agent_overrides": [{"value": "x"}]}, "Use HEC"),
        ({f"{FIRST}.value": "a\0b"}, "would have wiped DB_HOST"),
        ({f"{FIRST}.description": {}}, "would have wiped DB_HOST"),
        ({f"{FIRST}.value": "********", f"{FIRST}.is_secret": None}, "would have wiped DB_HOST"),
    ],
)
def test_nothing_is_sent_over_a_doubtful_record(sandbox, tenant, change, edits, reason):
    sandbox.fault(LIST, "edit", times=100, edits=edits)

    assert reason in change(tenant, plain("DB_USER", "new"))
    assert sandbox.calls(PUT) == []


@pytest.mark.parametrize("after", [0, 1], ids=["before sending", "reading back"])
@pytest.mark.parametrize(
    "edits",
    [
        {"data.0.development_variables": []},
        {f"{FIRST}.value": ""},
        {"data.0.dominio": None},
        {f"{FIRST}.description": {}},
    ],
)
def test_one_odd_listing_is_not_believed(sandbox, tenant, change, edits, after):
    sandbox.fault(LIST, "edit", edits=edits, after=after)

    assert change(tenant, plain("DB_USER", "new")) == ""

    [remote] = sandbox.tenants()
    assert (remote.variables, remote.dominio) == ({"DB_HOST": "a", "DB_USER": "new", "DB_PASSWORD": ""}, "bi.example")


@pytest.mark.parametrize("reader", ["the form", "a rollout's preview"])
@pytest.mark.parametrize(
    ("edits", "times", "kept"),
    [
        ({f"{FIRST}.is_secret": {}}, 1, (False, "a")),
        ({f"{FIRST}.value": "a\0b"}, 1, (False, "a")),
        ({f"{FIRST}.value": ""}, 1, (False, "a")),
        ({f"{FIRST}.is_secret": True}, 2, (True, None)),
    ],
)
def test_one_odd_listing_hides_no_value(sandbox, tenant, operator, reader, edits, times, kept):
    variables.request_read(tenant, operator)
    drain()
    sandbox.fault(LIST, "edit", edits=edits, times=times)

    if reader == "the form":
        variables.request_read(tenant, operator)
        drain()
    else:
        preview("variable", [tenant], operator, key="DB_HOST", value="new")

    assert tenant.variables.values_list("secret", "value").get(key="DB_HOST") == kept


@pytest.mark.parametrize("option", ["variables_as_object", "empty_as_null"])
def test_other_forms_of_listing_lose_nothing(sandbox, tenant, change, option):
    assert change(tenant, VariableInput("DB_HOST", "a", False, "The server")) == ""
    sandbox.configure(**{option: True})

    assert change(tenant, plain("DB_USER", "new")) == ""

    [remote] = sandbox.tenants()
    assert remote.variables == {"DB_HOST": "a", "DB_USER": "new", "DB_PASSWORD": ""}
    assert remote.descriptions["DB_HOST"] == "The server"


def test_a_refused_change_stays_on_the_tenant_until_one_succeeds(sandbox, tenant, change):
    sandbox.fault(PUT, "error_before", status=400)

    assert change(tenant, plain("DB_HOST", "new")) == render_message(reload(tenant).failures["change_variables"])
    assert (change(tenant, plain("DB_HOST", "new")), reload(tenant).failures) == ("", {})


def test_it_stays_until_every_refused_key_has_been_changed(sandbox, tenant, change):
    sandbox.fault(PUT, "error_before", status=400, times=2)
    assert change(tenant, plain("DB_HOST", "new")) and change(tenant, plain("DB_USER", "new"))

    assert change(tenant, plain("OTHER", "new")) == ""
    assert steps(reload(tenant))[0].text.endswith(": DB_HOST, DB_USER.")
    assert change(tenant, plain("DB_USER", "new")) == ""
    assert steps(reload(tenant))[0].text.endswith(": DB_HOST.")
    assert (change(tenant, plain("DB_HOST", "new")), reload(tenant).failures) == ("", {})


def test_a_variable_that_a_change_wiped_stays_a_failure_until_it_is_sent(sandbox, merging, change):
    tenant = onboard(template=11, variables={"API_KEY": "s3cret", "CNPJ_EMPRESA": "1"})
    sandbox.configure(put_replaces=True)
    assert "API_KEY" in change(tenant, plain("CNPJ_EMPRESA", "2"))

    assert change(tenant, plain("CNPJ_EMPRESA", "3")) == ""
    assert "change_variables" in reload(tenant).failures
    assert (change(tenant, VariableInput("API_KEY", "s3cret", True)), reload(tenant).failures) == ("", {})


def test_a_change_that_wiped_a_variable_holds_the_first_load(sandbox, merging, retail, operator, change):
    tenant = onboard(template=retail, variables={"API_KEY": "s3cret"}, first_load=True)
    sandbox.configure(put_replaces=True)

    assert "API_KEY" in change(tenant, plain("CNPJ_EMPRESA", "2"))
    tokens.mark_installed(tenant, operator)

    assert reload(tenant).load == Load.NONE
    decisions.dismiss_failure(tenant, operator, "change_variables")
    assert reload(tenant).load == Load.QUEUED


def test_a_change_whose_answer_was_lost_never_says_that_nothing_was_sent(sandbox, tenant, change):
    sandbox.drop_next_answer(PUT)
    sandbox.fault(LIST, "edit", after=1, times=100, edits={f"{FIRST}.description": {}})

    assert "may have been made" in change(tenant, plain("DB_USER", "new"))


def test_a_value_for_another_customers_agent_is_refused(sandbox, tenant, change):
    other = onboard("Outra", "7")

    with pytest.raises(ServiceError, match="not this tenant's"):
        change(tenant, plain("DB_HOST", "local", agent=other.platform_agent_id))


def test_a_withheld_secret_is_masked_in_a_refusal(sandbox, retail, change):
    tenant = onboard(template=retail)
    sandbox.edit_tenant(tenant.platform_id, variables={"API_KEY": "typed-in-hec"})
    sandbox.fault(PUT, "answer_before", status=400, body={"status": "error", "message": "Bad: typed-in-hec"})

    assert "Bad: •••" in change(tenant, plain("CNPJ_EMPRESA", "1"))


@pytest.mark.parametrize(
    ("meanwhile", "mine"),
    [
        ({"key": "DB_HOST", "value": "theirs"}, plain("DB_HOST", "mine")),
        ({"key": "DB_HOST", "value": ""}, plain("DB_HOST", "mine")),
        ({"key": "NEW", "value": "theirs"}, plain("NEW", "mine")),
        ({"key": "DB_PASSWORD", "value": "theirs", "is_secret": True}, VariableInput("DB_PASSWORD", "mine", True)),
    ],
)
def test_a_change_that_waited_does_not_overwrite_a_newer_value(sandbox, tenant, operator, meanwhile, mine):
    sandbox.fault(PUT, "rate_limit")
    variables.request_change(tenant, [mine], [], operator)
    job = step()
    theirs = sandbox.edit_tenant(tenant.platform_id, variables=[meanwhile]).variables

    drain()

    assert f"someone changed {mine.key}" in render_message(reload(job).error)
    assert sandbox.tenants()[0].variables == theirs


def step_until_it_would_end():
    """Run an attempt whose worker dies as it records the job's end."""

    def die(execute, sql, *arguments):
        if sql.startswith('UPDATE "jobs_job"') and '"finished_at" =' in sql:
            raise OperationalError
        return execute(sql, *arguments)

    with connection.execute_wrapper(die):
        job = step()
    assert job.active
    return job


def test_a_worker_that_dies_on_seeing_a_newer_value_does_not_let_the_next_overwrite_it(sandbox, tenant, operator):
    variables.request_change(tenant, [plain("DB_HOST", "mine")], [], operator)
    theirs = sandbox.edit_tenant(tenant.platform_id, variables=[{"key": "DB_HOST", "value": "theirs"}]).variables

    job = step_until_it_would_end()
    drain()

    assert sandbox.tenants()[0].variables == theirs
    assert "someone changed DB_HOST" in render_message(reload(job).error)


def test_a_change_is_for_the_version_that_was_shown(sandbox, retail, operator, change):
    tenant = onboard(template=retail, variables={"API_KEY": "old", "CNPJ_EMPRESA": "1"})
    shown = variables.version(tenant)
    assert change(tenant, VariableInput("API_KEY", "new", True)) == ""

    with pytest.raises(ServiceError, match="changed elsewhere"):
        variables.request_change(tenant, [VariableInput("API_KEY", "old", True)], [], operator, shown=shown)


def test_a_second_read_joins_the_first(tenant, operator):
    assert variables.request_read(tenant, operator) == variables.request_read(tenant, operator)
    assert Job.objects.active().count() == 1


def test_where_the_call_merges_a_secret_need_not_be_sent_again(sandbox, merging, change):
    tenant = onboard(template=11, variables={"API_KEY": "s3cret", "CNPJ_EMPRESA": "1"})
    assert change(tenant, plain("CNPJ_EMPRESA", "local", agent=tenant.platform_agent_id)) == ""

    assert change(tenant, plain("CNPJ_EMPRESA", "2")) == ""

    [remote] = sandbox.tenants()
    assert remote.variables == {"API_KEY": digest("s3cret"), "CNPJ_EMPRESA": "2"}
    assert remote.overrides == {"CNPJ_EMPRESA": [{"agent_id": remote.agent_id, "value": "local"}]}
    assert change(tenant, removed=[("CNPJ_EMPRESA", tenant.platform_agent_id)]) == ""
    assert sandbox.tenants()[0].overrides == {}


def test_even_then_a_secret_is_not_sent_without_its_per_agent_values(sandbox, merging, change):
    tenant = onboard(template=11)
    assert (
        change(
            tenant,
            VariableInput("API_KEY", "own", True),
            VariableInput("API_KEY", "local", True, agent=tenant.platform_agent_id),
        )
        == ""
    )

    assert "would have wiped API_KEY" in change(tenant, VariableInput("API_KEY", "new", True))


@pytest.mark.parametrize("answer_is_lost", [False, True])
def test_a_platform_that_has_stopped_merging_is_found_out(sandbox, merging, change, answer_is_lost):
    tenant = onboard(template=11, variables={"API_KEY": "s3cret", "CNPJ_EMPRESA": "1"})
    sandbox.configure(put_replaces=True)
    if answer_is_lost:
        sandbox.drop_next_answer(PUT)

    assert "API_KEY" in change(tenant, plain("CNPJ_EMPRESA", "2"))
    assert not findings.put_merges()
