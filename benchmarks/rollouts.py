"""Changing tenants that exist: one among thousands, a template over many, and one file to many."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from benchmarks.rig import MB, Figure, Product, timed
from benchmarks.tenants import IN_FLIGHT, SECONDS
from benchmarks.transfers import OCTETS, BareClient, clear, curl, random_file

DURATION = "b = Batch.objects.latest('pk'); result = (b.finished_at - b.created_at).total_seconds()"
# Opens the form, types, reviews and sends, as a browser would. The stack's own workers call the platform.
CHANGE_IN_THE_FORM = """
from django.test import Client
from tests.support.editor import Editor
from tests.support.servers import wait_for
tenant, client = Tenant.objects.get(external_id={!r}), Client(SERVER_NAME="localhost")
client.force_login(User.objects.get(username="admin"))
url = client.post(f"/admin/onboarding/tenant/{{tenant.pk}}/variables/").url
wait_for(lambda: not tenant.jobs().active().exists())
Editor(client, url).set("REGION", value="norte").press().press()
wait_for(lambda: not tenant.jobs().active().exists())
assert tenant.variables.get(key="REGION").value == "norte"
"""


def onboarded(rig, count):
    product = rig.start(Product, PORTAL_CREATE_CONCURRENCY=str(IN_FLIGHT))
    sheet = rig.folder / "sheet.csv"
    rows = [f"Loja {n},{n},id:13,dedicated" for n in range(count)]
    sheet.write_text("\n".join(["name,external_id,template,agent", *rows]))
    product.run("onboard", sheet, "--wait")
    return product


def ideal_rounds(tenants):
    """One tenant goes alone, and each success lets one more run at once."""
    rounds = done = 0
    while done < tenants:
        rounds, done = rounds + 1, done + min(done + 1, IN_FLIGHT)
    return rounds


def change_variables(rig):
    rig.sandbox.configure(list_paged=True)
    rig.sandbox.add_tenants(5000)
    rig.sandbox.edit_tenant(rig.sandbox.tenants()[3210].id, variables={"REGION": "sul"})
    product, sheet = rig.start(Product), rig.folder / "sheet.csv"
    sheet.write_text("name,external_id,template,agent,var:REGION\nNova,new,id:13,dedicated,sul")
    product.run("onboard", sheet, "--wait")

    def calls():
        return len(rig.sandbox.calls("GET /tenants") + rig.sandbox.calls("PUT /tenants"))

    for which, external_id in (("one tenant", "c-3210"), ("a tenant made since the last sync", "new")):
        before = calls()
        product.evaluate(CHANGE_IN_THE_FORM.format(external_id))
        yield Figure(f"Calls to change the variables of {which}, among 5,000 in pages", calls() - before, "", 4)


def rollout(rig):
    product = onboarded(rig, 400)
    rig.sandbox.configure(apply_seconds=SECONDS)
    product.run("rollout", "apply", "id:13", "--all", "--wait")
    seconds, ideal = product.evaluate(DURATION), ideal_rounds(400) * SECONDS
    behind = f"{seconds:.1f} s / {ideal} s"
    yield Figure(
        "A template of 2 s to 400 tenants, 16 in flight, over the ideal", seconds / ideal, "×", 1.1, behind=behind
    )


def bytes_in(folder):
    with suppress(FileNotFoundError):
        return sum(each.stat().st_size for each in folder.iterdir())
    return 0


def put_files(rig):
    product, path = onboarded(rig, 200), random_file(rig.folder / "dados.bin", 20 * MB)
    rig.sandbox.configure(latency_seconds=0.05, storage_bytes_per_second=10 * MB)

    def with_curl(tenant):
        client = BareClient(rig.sandbox, tenant)
        reserved = client.presign(path.name)
        curl("-T", path, reserved["uploadUrl"], headers={"Content-Type": OCTETS})
        client.call("POST", "/confirm", json={"id": reserved["id"]})

    with ThreadPoolExecutor(IN_FLIGHT) as pool:
        bare = timed(lambda: list(pool.map(with_curl, rig.sandbox.tenants())))
    for tenant in rig.sandbox.tenants():
        clear(rig.sandbox, tenant)
    spool, peak = Path(product.evaluate("from django.conf import settings; result = settings.SPOOL_DIR")), 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(timed, lambda: product.run("rollout", "upload", path, "--all", "--wait"))
        while wait([running], 0.2).not_done:
            peak = max(peak, bytes_in(spool))
    ours = running.result()
    assert all([file.file_size for file in rig.sandbox.files(each.id)] == [20 * MB] for each in rig.sandbox.tenants())
    yield Figure("Copies of a 20 MB file in the spool at most, on its way to 200 tenants", peak / (20 * MB), "", 1)
    label = "One 20 MB file to 200 tenants, 50 ms away at 10 MB/s each, time over curl at the same width"
    yield Figure(label, ours / bare, "×", 1.25, behind=f"{ours:.1f} s / {bare:.1f} s")


ALL = [change_variables, rollout, put_files]
