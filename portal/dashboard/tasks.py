"""This app's types of job, and its part in changing who may do what."""

from portal.accounts.handover import access_changing
from portal.dashboard import orphaned_links
from portal.dashboard.closing import jobs
from portal.jobs.types import register

register(jobs.DELETE_FILES, jobs.SCRUB)
access_changing.connect(orphaned_links.watch)
