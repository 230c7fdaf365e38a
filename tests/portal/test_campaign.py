import pytest

from benchmarks.campaign import campaign


@pytest.mark.stack
def test_a_short_fault_campaign_finds_nothing(either_stack, request):
    redis = request.getfixturevalue("redis_server") if "REDIS_URL" in either_stack.env else None

    faults, story = campaign(either_stack, redis, seed=3, tenants=50, uploads=12, per_second=6)

    assert set(faults.values()) == {0}, faults
    assert story["spoiled calls"] and story["provisioned"] and story["kill worker"] and story["freeze worker"]
