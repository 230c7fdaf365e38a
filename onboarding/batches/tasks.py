"""This app's types of job, and its periodic tasks."""

from onboarding.batches import controls, importer, mail, scheduling
from portal.jobs import broker
from portal.jobs.types import register

register(controls.DISCARD_UNLISTED, importer.PREPARE, mail.NOTIFY_OWNER, scheduling.CREATE)
broker.every(10, scheduling.sweep)
