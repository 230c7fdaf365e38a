"""Importing these modules declares their kinds of job."""

from onboarding.batches import controls, flow, intake, mail  # noqa: F401
from portal.jobs import broker

broker.every(10, flow.sweep)
