"""Reading the platform into the mirror."""

from collections import Counter

from benchmarks.rig import Figure, Product, timed
from benchmarks.transfers import BareClient

LIST = "GET /tenant/files"
TENANTS, FILES_EACH, SAMPLE = 2000, 5, 40
REFRESH = """
from filesrepo.mirror import refreshing
from portal.audit.trail import Actor
from portal.jobs.runner import run_in_process
job = run_in_process(refreshing.request(Tenant.objects.get(), Actor.system()))
assert File.objects.count() == 20_000
result = (job.finished_at - job.created_at).total_seconds()
"""


def refresh(rig):
    product = rig.start(Product)
    theirs, tenant = product.adopt("many")
    rig.sandbox.add_files(theirs.id, 20_000)
    rig.sandbox.configure(latency_seconds=0.05)
    bare = BareClient(rig.sandbox, theirs)
    calls = timed(lambda: [bare.call("GET", params={"limit": 200, "offset": n}) for n in range(0, 20_000, 200)])
    for which in ("First", "Later"):
        seconds = product.evaluate(REFRESH)
        label = f"{which} refresh of 20,000 files, 50 ms away, over the bare listing calls"
        yield Figure(label, seconds / calls, "×", 1.3, behind=f"{seconds:.1f} s / {calls:.1f} s")

    for number in range(3):
        rig.sandbox.add_file(theirs.id, f"novo-{number}.csv")
    before, offer = len(rig.sandbox.calls()), {"files": [{"name": "novo-0.csv", "size": 1}]}
    answer = product.session().post(f"{product.url}/admin/filesrepo/tenant/{tenant}/offer/", json=offer)
    assert answer.json()["files"][0]["existing"]
    yield Figure("Calls to find new names in that tenant", len(rig.sandbox.calls()) - before, "", 2)


ADOPT = """
from onboarding.services import sync
from portal.audit.trail import Actor
from portal.jobs.runner import run_in_process
assert not run_in_process(sync.request_sync(Actor.system())).error
"""
# A worker runs the round. Meanwhile this process writes, as a page would.
ROUND = """
import time
from datetime import timedelta
from django.utils import timezone
from filesrepo import tasks
began, waits = timezone.now(), []
{prepare}
tasks.refresh_files()
rounds = Job.objects.filter(kind="refresh_due_files", created_at__gte=began)
while not (job := rounds.get()).finished_at:
    before = time.perf_counter()
    User.objects.update(last_login=timezone.now())
    waits.append(time.perf_counter() - before)
    time.sleep(0.2)
read = TenantFileStats.objects.filter(refreshed_at__gte=began).count()
result = read, File.objects.count(), (job.finished_at - job.created_at).total_seconds(), max(waits)
"""


def refresh_many(rig):
    product = rig.start(Product)
    rig.sandbox.add_tenants(TENANTS, files=FILES_EACH)
    product.evaluate(ADOPT)
    rig.sandbox.configure(latency_seconds=0.1, list_paged=True)
    bare = BareClient(rig.sandbox, rig.sandbox.tenants()[0])
    in_turn = timed(lambda: [bare.call("GET", params={"limit": 200}) for _ in range(SAMPLE)]) * TENANTS / SAMPLE

    def gain(which, seconds):
        label = f"{which} of 2,000 tenants' files, 100 ms away: speed over bare calls in turn ({SAMPLE} were timed)"
        return Figure(label, in_turn / seconds, "×", at_least=10, behind=f"{in_turn:.0f} s / {seconds:.1f} s")

    all_due = "TenantFileStats.objects.update(tried_at=began - timedelta(hours=6))"
    waits = []
    for which, prepare in {"First periodic refresh": "", "Later periodic refresh": all_due}.items():
        read, files, seconds, longest_wait = product.evaluate(ROUND.format(prepare=prepare))
        assert (read, files) == (TENANTS, TENANTS * FILES_EACH)
        waits.append(longest_wait)
        yield gain(which, seconds)
    yield Figure("Longest wait of another writer meanwhile", max(waits) * 1000, " ms")
    before = len(rig.sandbox.calls(LIST))
    yield gain("`sync`, with the tenants' listing,", timed(lambda: product.run("sync")))
    assert len(rig.sandbox.calls(LIST)) - before == TENANTS
    yield Figure("Most of those calls in flight at once", rig.sandbox.peak_in_flight(LIST), "", 24)


# Beat's own schedule, under a clock that jumps. A task that is due more often than each jump runs once in it.
DAY = """
import logging, time_machine
from datetime import timedelta
from django.db.models import Min
from django.utils import timezone
from portal.jobs.broker import app
from portal.jobs.runner import run_job
app.loader.import_default_modules()
JUMP, start, ages = 300, timezone.now(), []
with time_machine.travel(start) as clock:
    for second in range(0, 86_400, JUMP):
        clock.move_to(start + timedelta(seconds=second))
        before = TenantFileStats.objects.aggregate(oldest=Min("refreshed_at"))["oldest"]
        for entry in app.conf.beat_schedule.values():
            if second % entry["schedule"] < JUMP:
                app.tasks[entry["task"]]()
        while pk := Job.objects.due().values_list("pk", flat=True).first():
            run_job(pk, logging.DEBUG)
        ages.append((timezone.now() - (before or timezone.now())).total_seconds())
assert not Job.objects.exclude(state="succeeded").exists()
result = TenantFileStats.objects.exclude(refreshed_at=None).count(), max(ages)
"""


class Unattended(Product):
    """No web server, worker or beat."""

    def start(self):
        self.run("migrate")
        # The first command makes the keys.
        self.run("sync")


def quiet_day(rig):
    product = rig.start(Unattended)
    rig.sandbox.add_tenants(TENANTS, files=1)
    rig.sandbox.configure(list_paged=True)
    read, oldest = product.evaluate(DAY)
    assert read == TENANTS
    calls = Counter(call.route for call in rig.sandbox.calls())
    behind = f"{calls[LIST]:,} for files, {calls.total() - calls[LIST]:,} others"
    label = "Platform calls in the first day with 2,000 quiet tenants, listed in pages"
    yield Figure(label, calls.total() / 1000, " thousand", 20, behind=behind)
    yield Figure("Greatest age of a tenant's files in that day", oldest / 3600, " h", 6)


ALL = [refresh, refresh_many, quiet_day]
