"""Jobs that call the platform: what its errors mean for them, and how they wait for an outage to end."""

from collections.abc import Iterable

from django.utils import timezone

from portal import horusbi
from portal.core.errors import ServiceError
from portal.jobs.models import Job
from portal.jobs.runner import Hold, JobRun, Retry
from portal.jobs.types import JobType
from portal.upstream import outages, platform
from portal.upstream.models import Outage


class PlatformJobType(JobType):
    def attempt(self, run: JobRun) -> None:
        """Run the work, and turn the platform's errors into the runner's."""
        try:
            self.work(run)
        except platform.Unavailable as unavailable:
            raise _hold_for(unavailable.outage) from None
        except (horusbi.NotSent, horusbi.UnknownOutcome) as error:
            # A whole outage counts as one failure, so that even a request that brings the platform down is bounded.
            outage = outages.current()
            hold = _hold_for(outage) if outage and outage.holds_everything else None
            raise Retry(platform.explain(error), not_before=getattr(error, "retry_after", None), hold=hold) from None
        except horusbi.Refusal as refusal:
            raise ServiceError.because(platform.explain(refusal)) from None


def _hold_for(outage: Outage) -> Hold:
    return Hold(outage.reason, since=outage.changed_at)


def release_held(queues: Iterable[str], outage: Outage | None) -> None:
    """Make due the jobs that waited for an outage that has ended, or has changed since they met it."""
    held = Job.objects.filter(queue__in=queues, held=True)
    if outage:
        held = held.exclude(due_at=outage.changed_at)
    # Looking first spares SQLite a write lock twice a second.
    if held.exists():
        held.update(held=False, due_at=timezone.now())
