"""What the campaign's parts share."""

import hashlib
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import requests
from bs4 import BeautifulSoup

# Every planted secret begins with this.
MARKER = "planted-marker-"
# An odd answer can leave these needs, which hold a first load until a person or a sync meets them.
HOLDING = {"variables_unconfirmed", "no_token"}
# A dead receiver's work never ends.
BUSY = "import time\nwhile Job.objects.active().exclude(kind='deliver_events').{}.exists() {}: time.sleep(0.2)"
SYNC = """
import contextlib, time
from onboarding.services import sync
from portal.audit.trail import Actor
from portal.core.errors import ServiceError
from portal.jobs.runner import run_in_process
lacking = Tenant.objects.filter(external_id__startswith={!r}, need_codes__regex="no_(agent_)?token")
for _ in range(20):
    job = sync.request_sync(Actor.system())
    # The outage may hold the job. A worker carries it on afterwards.
    with contextlib.suppress(ServiceError):
        run_in_process(job)
    while Job.objects.active().filter(pk=job.pk).exists():
        time.sleep(0.2)
    if not lacking.exists():
        break
"""


class Part:
    """One kind of work. Making it prepares that work, while all is still calm."""

    # The names of what it can find, so that the report shows their zeros too.
    FAULTS = ()

    def __init__(self, stack, seed):
        self.stack, self.sandbox, self.seed = stack, stack.sandbox, seed
        self.faults, self.story = Counter(dict.fromkeys(self.FAULTS, 0)), Counter()
        # More to search for, beside the markers.
        self.secrets = []
        # The outage waits for this.
        self.under_way = threading.Event()
        self.lock = threading.Lock()

    def work(self):
        """Runs during the storm."""
        raise NotImplementedError

    def hang(self):
        """Set the sandbox's scripted faults, which the outage clears."""

    def judge(self):
        """Runs after the storm, and waits for whatever work is left."""

    def check(self, sound, fault, *evidence):
        assert fault in self.FAULTS
        if not sound:
            with self.lock:
                self.faults[fault] += 1
                print(f"{fault}:", *evidence, flush=True)

    def count(self, label, number=1):
        with self.lock:
            self.story[label] += number

    def last_load_was_odd(self):
        """The ids of the tenants whose last load got an odd answer, which may have lost the word AGENT_OFFLINE."""
        last = {call.tenant_id: call.fault for call in self.sandbox.calls("POST /tenant/etl-schedules/run")}
        return {tenant_id for tenant_id, fault in last.items() if fault == "odd"}

    def sync(self, prefix):
        """Fill in the tokens that odd answers left out, for the tenants whose ids begin so."""
        self.stack.evaluate(SYNC.format(prefix), timeout=1200)

    def settle(self, narrow="all()", condition=""):
        self.stack.evaluate(BUSY.format(narrow, condition), timeout=1200)


class Client(requests.Session):
    """A browser or a program. It searches each answer for markers."""

    def __init__(self, part, headers):
        super().__init__()
        self.part, self.trust_env = part, False
        # The server may close an idle connection just as it is reused.
        self.headers.update({"Connection": "close", "Accept-Language": "en", **headers})

    def request(self, method, path, **options):
        url = self.part.stack.url + path.removeprefix(self.part.stack.url)
        # A server error counts as a fault. The sender then tries again, so that the rest can still be judged.
        for _ in range(3):
            answer = super().request(method, url, timeout=300, **options)
            self.part.check(MARKER not in f"{answer.headers} {answer.text}", "answers with a marker", method, path)
            self.part.check(answer.status_code < 500, "server errors", method, path, answer.status_code)
            if answer.status_code < 500:
                break
        return answer

    def page(self, path):
        answer = self.get(path)
        answer.raise_for_status()
        return BeautifulSoup(answer.text, "html.parser")


CLIENT_FAULTS = ("answers with a marker", "server errors")


def together(*calls):
    """Make the calls at once, and return their results."""
    with ThreadPoolExecutor(len(calls)) as pool:
        return [each.result() for each in [pool.submit(call) for call in calls]]


def digest(secret):
    """As the sandbox keeps a secret variable."""
    return f"sha256:{hashlib.sha256(secret.encode()).hexdigest()}"
