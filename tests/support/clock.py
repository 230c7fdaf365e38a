from django.utils import timezone

from portal.jobs.models import WorkerPresence


class Clock:
    def __init__(self, traveller):
        self.traveller = traveller

    def advance(self, seconds, *, workers=True):
        """A negative number steps back. With `workers=False`, none was running in that time."""
        WorkerPresence.objects.get_or_create(pk=1, defaults={"seen_at": timezone.now()})
        self.traveller.shift(seconds)
        if workers:
            WorkerPresence.objects.update(seen_at=timezone.now())
