import pytest

from tests.campaign.run import campaign


@pytest.mark.stack
def test_a_short_fault_campaign_finds_nothing(either_stack, request):
    production = "REDIS_URL" in either_stack.env
    servers = [request.getfixturevalue(name) if production else None for name in ("redis_server", "postgres")]

    faults, story = campaign(either_stack, *servers, seed=3, tenants=60, uploads=12, outage=5, per_second=6)

    assert set(faults.values()) == {0}, faults
    went_through = ["odd answers", "calls that hung", "calls in the outage", "provisioned", "kill worker"]
    assert all(story[each] for each in [*went_through, "freeze worker"]), story
