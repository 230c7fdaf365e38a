"""The services refuse bad input and unauthorised people by themselves, whichever page or program calls them."""

from dataclasses import replace

import pytest

from onboarding.models import Agent, State, Tenant
from onboarding.services import tenant_requests, variables
from onboarding.services.validation import InvalidInputError, VariableInput
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.jobs.models import Job
from tests.support.work import onboard, order

pytestmark = pytest.mark.django_db
BAD_VARIABLES = [
    ([VariableInput("", "x", False)], "key_missing"),
    ([VariableInput("A B", "x", False)], "key_invalid"),
    ([VariableInput("A", "x", False), VariableInput("A", "y", False)], "key_repeated"),
    ([VariableInput("A", "x" * 20_001, False)], "too_long"),
    ([VariableInput("A", "x\0", True)], "not_text"),
    ([VariableInput("A", "x\u200b", True)], "value_invisible"),
    ([VariableInput("A", "x", False, agent="999")], "agent_foreign"),
]


def refusal(service, *args, **kwargs):
    jobs = Job.objects.count()
    with pytest.raises(InvalidInputError) as raised:
        service(*args, **kwargs)
    assert Job.objects.count() == jobs
    return raised.value.code, raised.value.field, raised.value.key


@pytest.mark.parametrize(
    ("field", "text", "code"),
    [
        ("name", " ", "required"),
        ("name", "x" * 201, "too_long"),
        ("name", "a\ud800", "not_text"),
        ("external_id", "", "required"),
        ("external_id", "1\0", "not_text"),
        ("domain", "https://bi.example.com", "bad_domain"),
    ],
)
def test_a_bad_field_is_refused_with_its_code(operator, field, text, code):
    assert refusal(tenant_requests.submit, order(**{field: text}), operator) == (code, field, None)
    assert not Tenant.objects.exists()


@pytest.mark.parametrize(("values", "code"), BAD_VARIABLES)
def test_a_bad_variable_is_refused_in_a_request_and_in_a_change(sandbox, operator, values, code):
    expected = (code, "variables", values[0].key)

    assert refusal(tenant_requests.submit, replace(order(), variables=values), operator) == expected
    assert refusal(variables.request_change, onboard(), values, [], operator) == expected


def test_a_variable_itself_cannot_be_removed(sandbox, operator):
    tenant = onboard(variables={"A": "1"})

    assert refusal(variables.request_change, tenant, [], [("A", "")], operator) == ("not_removable", "variables", "A")


def test_a_refusal_lists_every_error(operator, retail):
    tenant_requests.submit(order(), operator)

    with pytest.raises(InvalidInputError) as raised:
        tenant_requests.submit(order(template=retail), operator)

    assert [problem.message["code"] for problem in raised.value.problems] == ["external_id_taken", "key_required"]


def test_another_tenants_dedicated_agent_cannot_be_shared(sandbox, operator):
    onboard("Outro", "1")
    request = order(agent=Agent.objects.get(dedicated=True))

    assert refusal(tenant_requests.submit, request, operator) == ("agent_not_shared", "agent", None)


def test_a_warning_or_a_confirmed_invisible_character_stops_nothing(operator):
    request = order(variables={"A": " padded", "B": "x\u200b"}, allow_invisible=True)

    assert tenant_requests.submit(request, operator).state == State.QUEUED


@pytest.mark.parametrize(
    "service",
    [
        lambda tenant, actor: tenant_requests.submit(order("Outro", "2"), actor),
        lambda tenant, actor: variables.request_change(tenant, [VariableInput("A", "1", False)], [], actor),
        variables.request_read,
        variables.accept_as_they_are,
    ],
)
def test_a_person_without_the_permission_is_refused(sandbox, django_user_model, service):
    visitor = Actor("browser", django_user_model.objects.create(username="visitor", is_staff=True))

    with pytest.raises(ServiceError) as raised:
        service(onboard(), visitor)

    assert raised.value.code == "permission_denied"
    assert not Job.objects.active().exists()
