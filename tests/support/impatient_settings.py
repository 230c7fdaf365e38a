"""For real workers in tests: the same code, with waits short enough to sit through."""

from portal.settings import *  # noqa: F403

JOB_LEASE_SECONDS = 3
HORUSBI_APPLY_TIMEOUT = 8
