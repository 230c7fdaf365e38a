"""Batches, single creates beside them, sheets and start-up."""

import math
import re
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.rig import MB, Baseline, Figure, Product, p95, pss, timed
from benchmarks.transfers import random_file
from onboarding.services import cnpj
from tests.support.servers import wait_for
from tests.support.stack import ROOT, Stack

ROWS, SECONDS, IN_FLIGHT = 200, 2, 16
CREATE = "POST /tenants"


def write_sheet(path, rows):
    lines = ["nome;external_id;template;agente;secret:API_KEY;var:CNPJ_EMPRESA"]
    lines += [f"Padaria São João {n};{n:06};id:11;dedicado;chave-{n};12ABC34501DE35" for n in range(rows)]
    path.write_text("\n".join(lines))
    return path


def write_full_sheet(path, rows, first=0):
    """As a sales team keeps it: each customer has three variables, one of them secret, and a whole record."""
    lines = [
        "nome;external_id;template;agente;secret:API_KEY;var:ERP_HOST;var:FILIAL;"
        "cnpj;responsavel;contato_nome;contato_email;contato_telefone;etiquetas;prazo;observacoes"
    ]
    for n in range(first, first + rows):
        number = next(filter(cnpj.is_valid, (f"{n + 1:08}0001{digits:02}" for digits in range(100))))
        request = f"Padaria São João {n};{n:06};id:11;dedicado;chave-{n};erp{n}.example.com.br;{n % 40}"
        contact = f"Compras {n};compras@padaria{n}.example.com.br;(11) 9{n:04}-0000"
        rest = f"varejo, região {n % 5};{13 + n % 15}/{1 + n % 12:02}/2030;{'' if n % 3 else f'Contrato {n} assinado'}"
        lines.append(f"{request};{cnpj.formatted(number)};admin;{contact};{rest}")
    path.write_text("\n".join(lines))
    return path


def peak_memory(process, until):
    peak = 0
    while not until():
        peak = max(peak, pss(process))
        time.sleep(2)
    return peak


def batch(rig):
    rig.sandbox.configure(apply_seconds=SECONDS)
    ideal = math.ceil(ROWS / IN_FLIGHT) * SECONDS
    product = rig.start(Product, PORTAL_CREATE_CONCURRENCY=str(IN_FLIGHT))
    command = product.spawn("onboard", write_sheet(rig.folder / "sheet.csv", ROWS), "--wait")
    ours = peak_memory(product.supervisor, lambda: command.poll() is not None)
    assert command.returncode == 0 and rig.sandbox.peak_in_flight(CREATE) == IN_FLIGHT
    seconds = product.evaluate("b = Batch.objects.get(); result = (b.finished_at - b.created_at).total_seconds()")
    product.kill()

    rig.sandbox.reset()
    rig.sandbox.configure(apply_seconds=SECONDS)
    baseline = rig.start(Baseline)
    baseline.start_workers(IN_FLIGHT)
    baseline.evaluate(f"""
        from benchmarks.baseline.tasks import create
        for n in range({ROWS}):
            create.delay(Tenant.objects.create(name=n, external_id=n).pk)
    """)
    theirs = peak_memory(baseline.supervisor, lambda: len(rig.sandbox.calls(CREATE)) >= 4 * IN_FLIGHT)
    behind = f"{seconds:.1f} s / {ideal} s"
    yield Figure("200 tenants of 2 s, 16 in flight, over the ideal", seconds / ideal, "×", 1.04, behind=behind)
    behind = f"{ours:.0f} MB / {theirs:.0f} MB"
    yield Figure("Worker memory (PSS) over the baseline's 16 processes", ours / theirs, "×", 0.5, behind=behind)


def submit(session, url, external_id):
    """Go through the form and its review. Returns when the last button was pressed."""
    form = session.get(f"{url}/admin/onboarding/tenant/add/")
    fields = {"name": external_id, "external_id": external_id, "template": "default", "agent": "dedicated"}
    review = session.post(form.url, fields | {"action": "submit"})
    version = re.search(r'name="version" value="(\w+)"', review.text)[1]
    pressed = time.time()
    session.post(review.url, {"version": version}).raise_for_status()
    return pressed


def single_create(rig):
    product = rig.start(Product, PORTAL_CREATE_CONCURRENCY=str(IN_FLIGHT))
    product.adopt("busy")
    rig.sandbox.configure(apply_seconds=SECONDS, storage_bytes_per_second=5 * MB)
    product.run("upload", "busy", *(random_file(rig.folder / f"{n}.bin", 200 * MB) for n in range(4)))
    product.run("onboard", write_sheet(rig.folder / "sheet.csv", ROWS))
    session, pressed = product.session(), {}
    for number in range(50):
        pressed[f"single-{number}"] = submit(session, product.url, f"single-{number}")
        time.sleep(0.25)
    wait_for(lambda: pressed.keys() <= {call.external_id for call in rig.sandbox.calls(CREATE)})
    assert [call.finished for call in rig.sandbox.calls("PUT storage")] == [None] * 4, "the uploads ended too early"
    delays = [call.at - pressed[call.external_id] for call in rig.sandbox.calls(CREATE) if call.external_id in pressed]
    yield Figure("Submit to the create call, beside that batch and four uploads, p95", 1000 * p95(delays), " ms", 250)


def watchers(rig):
    rig.sandbox.configure(apply_seconds=SECONDS)
    product = rig.start(Product, PORTAL_CREATE_CONCURRENCY=str(IN_FLIGHT))
    product.run("onboard", write_sheet(rig.folder / "sheet.csv", ROWS))
    pages = ["/admin/batches/batch/1/change/", "/admin/", "/admin/onboarding/tenant/150/change/"]
    done, answers, logged = threading.Event(), [], len(product.log.read_text())

    def watch(number):
        session = product.session()
        time.sleep(number / 20)
        while not done.wait(1):
            answers.append(session.get(product.url + pages[number % 3], headers={"HX-Request": "true"}))

    with ThreadPoolExecutor(20) as pool:
        people = [pool.submit(watch, number) for number in range(20)]
        wait_for(lambda: time.sleep(1) or len(rig.sandbox.calls(CREATE)) == ROWS, 120)
        done.set()
    errors = sum(answer.status_code != 200 or "HX-Redirect" in answer.headers for answer in answers)
    errors += sum(person.exception() is not None for person in people)
    errors += len(re.findall('database is locked|"level": "ERROR"', product.log.read_text()[logged:]))
    behind = f"{len(answers)} loads, p95 {1000 * p95([answer.elapsed.total_seconds() for answer in answers]):.0f} ms"
    yield Figure("Errors while 20 people watch a batch", errors, "", 0, behind=behind)


def sheet(rig):
    product = rig.start(Product)
    costs = {}
    for rows in (2000, 10_000, 20_000):
        path = write_sheet(rig.folder / f"{rows}.csv", rows)
        # Timed in the process, so that the interpreter's start does not flatter the ratios.
        costs[rows] = product.evaluate(f"""
            import pathlib, time, tracemalloc
            from onboarding.batches.importing import planning
            from onboarding.batches.sheets import reading
            data, seconds = pathlib.Path({str(path)!r}).read_bytes(), []
            for _ in range(3):
                began = time.perf_counter()
                assert planning.plan(reading.read(data)).counts["ready"] == {rows}
                seconds.append(time.perf_counter() - began)
            tracemalloc.start()
            planning.plan(reading.read(data))
            result = min(seconds), tracemalloc.get_traced_memory()[1] / {MB}
        """)
    (small_time, small_memory), (large_time, large_memory) = costs[2000], costs[20_000]
    behind = f"{large_time:.2f} s / {small_time:.2f} s"
    yield Figure("Preview time, 20,000 rows over 2,000", large_time / small_time, "×", 12, behind=behind)
    behind = f"{large_memory:.0f} MB / {small_memory:.1f} MB"
    yield Figure("Preview memory, 20,000 rows over 2,000", large_memory / small_memory, "×", 12, behind=behind)
    files = {"sheet": (rig.folder / "10000.csv").read_bytes()}
    url = f"{product.url}/admin/batches/batch/add/"
    seconds = timed(lambda: product.session().post(url, files=files).raise_for_status())
    yield Figure("10,000 rows from upload to preview page", seconds, " s", 5)


def first_create(rig):
    rows = 10_000
    rig.sandbox.configure(apply_seconds=SECONDS)
    product = rig.start(Product)

    def first_call(first):
        def times():
            return [call.at for call in rig.sandbox.calls(CREATE) if first <= int(call.external_id) < first + rows]

        return min(wait_for(lambda: time.sleep(0.2) or times(), 120))

    session, files = product.session(), {"sheet": write_full_sheet(rig.folder / "a.csv", rows, rows).read_bytes()}
    page = session.post(f"{product.url}/admin/batches/batch/add/", files=files)
    preview = timed(lambda: session.get(page.url).raise_for_status())
    began, digest = time.time(), re.search(r'name="digest" value="(\w+)"', page.text)[1]
    session.post(page.url, {"digest": digest}, allow_redirects=False).raise_for_status()
    seconds = first_call(rows) - began
    behind = f"{seconds:.1f} s / {preview:.1f} s"
    label = "10,000 rows, from the button to the first create, over the preview page"
    yield Figure(label, seconds / preview, "×", 2, behind=behind)
    product.evaluate("""
        from onboarding.batches import controls
        from portal.audit.trail import Actor
        controls.cancel(Batch.objects.get(), Actor.system())
    """)
    wait_for(lambda: not product.evaluate("result = Job.objects.active().exists()"))

    path = write_full_sheet(rig.folder / "b.csv", rows)
    dry_run = min(timed(lambda: product.run("onboard", path, "--dry-run")) for _ in range(2))
    began = time.time()
    product.run("onboard", path)
    stored, seconds = time.time() - began, first_call(0) - began
    assert product.evaluate("result = Batch.objects.last().rows.exclude(tenant__cnpj='').count()") == rows
    behind = f"{seconds:.1f} s / {dry_run:.1f} s"
    label = "10,000 rows, from the command to the first create, over its dry run"
    yield Figure(label, seconds / dry_run, "×", 2, behind=behind)
    behind = f"{stored:.1f} s / {dry_run:.1f} s"
    yield Figure("The same until its last row is stored", stored / dry_run, "×", behind=behind)


def start(rig):
    stack = rig.enter_context(Stack(rig.folder / "start", **rig.servers()))
    env = stack.env | {"PORTAL_DATA_DIR": str(stack.data)}
    command = [ROOT / "scripts/start", "--port", str(stack.port)]

    def until_healthy():
        began = time.perf_counter()
        stack.processes.append(process := psutil.Popen(command, env=env, stdout=subprocess.DEVNULL))
        wait_for(stack.healthy, 600)
        seconds = time.perf_counter() - began
        process.terminate()
        process.wait()
        return seconds

    # The first run installs and migrates.
    until_healthy()
    yield Figure("`scripts/start` to healthy, second run", until_healthy(), " s", 5)


def recovery(rig):
    rig.sandbox.configure(apply_seconds=SECONDS)
    product = rig.start(Product)
    session, worker = product.session(), product.worker("tenants")

    def calls(external_id, count):
        found = [call for call in rig.sandbox.calls(CREATE) if call.external_id == external_id]
        return found if len(found) >= count else None

    rig.sandbox.drop_next_answer(CREATE)
    submit(session, product.url, "lost")
    first, second, *_ = wait_for(lambda: calls("lost", 2))
    yield Figure("A lost answer to the first retry", second.at - first.finished, " s", 2)

    submit(session, product.url, "killed")
    wait_for(lambda: calls("killed", 1))
    worker.kill()
    yield Figure(
        "A killed worker to its job resuming", timed(lambda: wait_for(lambda: calls("killed", 2), 90)), " s", 30
    )

    if rig.production:
        rig.redis.process.send_signal(signal.SIGSTOP)
        pressed = submit(session, product.url, "frozen")
        yield Figure("Accepting a request while Redis is frozen", time.time() - pressed, " s", 3)
        rig.redis.process.send_signal(signal.SIGCONT)
        wait_for(lambda: calls("frozen", 1), 90)


ALL = [batch, single_create, watchers, sheet, first_create, start, recovery]
