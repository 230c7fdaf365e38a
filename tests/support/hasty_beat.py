from celery import beat


class Scheduler(beat.Scheduler):
    """The portal's schedule, with every entry due each second."""

    def merge_inplace(self, schedule):
        super().merge_inplace({name: entry | {"schedule": 1} for name, entry in schedule.items()})
