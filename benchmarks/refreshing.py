"""Reading the platform into the mirror."""

from benchmarks.rig import Figure, Product, timed
from benchmarks.transfers import BareClient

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


ALL = [refresh]
