"""Page times over HTTP with many rows, and with ten times as many."""

import json
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

from benchmarks.rig import Baseline, Figure, Product, p95, timed

FILES, TENANTS = "/admin/filesrepo/file/", "/admin/onboarding/tenant/"
# These are also timed with ten times the rows.
PAGES = {
    "Worklist": "/admin/",
    "Tenant list": TENANTS,
    "A tenant's page": f"{TENANTS}5005/change/",
    "File list": FILES,
    "Exposure": "/admin/filesrepo/exposure/",
    "Audit trail": "/admin/audit/",
}
OTHER_PAGES = {
    "Search box": "/admin/search/?q=padaria",
    "Worklist for one tag": "/admin/?tag=varejo",
    "Tenant list by owner, page 100": f"{TENANTS}?o=6&p=100",
    "A rollout's page": "/admin/batches/batch/1/change/",
    "Reports": "/admin/reports/",
}
API = {"API list": "/api/v1/tenants", "API read": "/api/v1/tenants/crm-5015"}
# One word that many names have, and a number that few do, which makes a plain search read to the end.
FILE_SEARCHES = {"a common word": "vendas", "a rare number": "12345"}
TENANT_SEARCHES = {
    "a common word": "padaria",
    "a rare number": "12345",
    "a word and a number": "joao+123",
    "a CNPJ": "11.545.876/0001-65",
    "no match": "quitanda",
    "two common letters": "sa",
    "two rare letters": "jb",
    "one letter": "k",
}
LOADS, WARM_UP = 40, 4


class RestBaseline(Baseline):
    def run(self, *arguments):
        # Its first command comes before its server starts.
        self.env["DJANGO_SETTINGS_MODULE"] = "benchmarks.baseline.rest.settings"
        return super().run(*arguments)


def fill(stack, kind, tenants):
    stack.evaluate(f"from benchmarks import filling; filling.{kind}({tenants})", 1800)


def browser(stack, path):
    session = stack.session()

    def load():
        assert session.get(stack.url + path, allow_redirects=False).status_code == 200, path

    return load


def program(stack, path):
    """A bare client with only a key. `requests` would take as long as the answer does."""
    connection = HTTPConnection("127.0.0.1", stack.port)
    headers = {"Authorization": f"{stack.scheme} {stack.api_key}"}

    def load():
        connection.request("GET", path, headers=headers)
        answer = connection.getresponse()
        assert answer.status == 200, path
        return answer.read()

    return load


def sample(*targets, client=browser, rounds=LOADS):
    """Milliseconds for each (stack, path). They take turns, so that a slow moment falls on all alike."""
    loads = [(client(stack, path), []) for stack, path in targets]
    for _ in range(rounds + WARM_UP):
        for load, times in loads:
            times.append(1000 * timed(load))
    return [times[WARM_UP:] for _load, times in loads]


def ratio(slow, quick):
    slow, quick = statistics.median(slow), statistics.median(quick)
    return {"value": slow / quick, "unit": "×", "behind": f"{slow:.1f} ms / {quick:.1f} ms"}


def pages(rig):
    with ThreadPoolExecutor() as background:
        filling = background.submit(fill, larger := rig.start(Product), "product", 100_000)
        fill(product := rig.start(Product), "product", 10_000)
        fill(baseline := rig.start(Baseline), "baseline", 10_000)
        fill(rest := rig.start(RestBaseline), "baseline_api", 10_000)
        filling.result()
    os.sync()
    yield from _page_times(product)
    yield from _api(product, rest)
    yield from _files(product, baseline)
    yield from _growth(product, larger)


def _page_times(product):
    for label, path in (PAGES | OTHER_PAGES).items():
        [times] = sample((product, path))
        yield Figure(f"{label} at 10,000 tenants and 200,000 files, p95", p95(times), " ms", 100)


def _api(product, rest):
    product.scheme, rest.scheme = "Bearer", "Token"
    product.api_key = product.run("api_key", "benchmark", "--group", "Viewer").stdout.strip()
    rest.api_key = rest.evaluate("result = Token.objects.create(user=User.objects.get(username='admin')).key")
    for label, path in API.items():
        theirs, ours = (json.loads(program(stack, path)()) for stack in (rest, product))
        assert _shape(theirs.get("results", theirs)) == _shape(ours.get("items", ours))
        times = sample((rest, path), (product, path), client=program, rounds=200)
        yield Figure(f"{label} at 10,000 tenants: speed over Django REST framework", at_least=2, **ratio(*times))


def _shape(answer):
    """The fields and the lengths of the lists, without the values."""
    if isinstance(answer, dict):
        return {name: _shape(value) for name, value in answer.items()}
    return list(map(_shape, answer)) if isinstance(answer, list) else None


def _files(product, baseline):
    plain = "/admin/baseline/file/"
    times = sample((baseline, plain), (product, FILES))
    yield Figure("File list: speed over the baseline", at_least=5, **ratio(*times))
    for label, word in FILE_SEARCHES.items():
        times = sample((baseline, f"{plain}?q={word}"), (product, f"{FILES}?q={word}"))
        yield Figure(f"File search for {label}: speed over the baseline", at_least=2, **ratio(*times))


def _growth(product, larger):
    paths = [(label, path, 2) for label, path in PAGES.items()]
    paths += [(f"File search for {label}", f"{FILES}?q={word}", 10) for label, word in FILE_SEARCHES.items()]
    for place, path in {"Search box": "/admin/search/", "Tenant search": TENANTS}.items():
        paths += [(f"{place} for {label}", f"{path}?q={word}", 1.5) for label, word in TENANT_SEARCHES.items()]
    for label, path, limit in paths:
        times = sample((larger, path), (product, path))
        yield Figure(f"{label}: time with ten times the rows", at_most=limit, **ratio(*times))


ALL = [pages]
