"""What the platform check has settled, for the code that may then be less cautious."""

from portal.upstream.models import Finding

PUT_MERGES = "put_merges"


def put_merges() -> bool:
    """Whether PUT /tenants keeps the variables, secrets and per-agent values that it is not sent."""
    return Finding.objects.filter(point=PUT_MERGES, result="yes").exists()


def forget(point: str) -> None:
    """Go back to caution: the platform has been seen to behave otherwise."""
    Finding.objects.filter(point=point).delete()
