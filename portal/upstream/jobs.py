from portal.jobs.types import JobType


class PlatformJobType(JobType):
    """A type of job that calls the platform."""
