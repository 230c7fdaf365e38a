"""The fault campaign: real workers do real work while everything around them fails.

First comes a storm, with an outage in its middle. Then a backup is taken during a batch, and restored once the batch
has ended. The outcome is judged from the sandbox's records.
"""

import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cryptography.fernet import Fernet

from portal.sandbox import catalogue
from portal.sandbox.control import running
from tests.campaign import restoring
from tests.campaign import tenants as onboardings
from tests.campaign import uploads as files
from tests.campaign.saboteur import Saboteur
from tests.support import leaks
from tests.support.servers import wait_for

OUTAGE_CALLS, RESUME_SECONDS = 150, 60
SET_UP = f"""
from onboarding.services import tokens
from portal.audit.trail import Actor
tokens.save_shared_agent(Agent(), "Nuvem", {catalogue.SHARED_AGENT_TOKEN!r}, Actor.system())
"""
RETRY = """
from filesrepo.uploads import actions
from portal.audit.trail import Actor
result = actions.retry_all(Upload.objects.filter(tenant__in={}), Actor.system()).done
"""


def campaign(stack, redis, postgres, *, seed, tenants, uploads, outage, per_second=8):
    """Returns the faults found (all should be 0) and what the run went through."""
    # The sandbox runs apart from the portal, which is going to be restored.
    with tempfile.TemporaryDirectory() as folder, running(Path(folder), apply_seconds=0.5) as sandbox:
        stack.env |= {"HORUSBI_API_URL": sandbox.url, "PORTAL_ENCRYPTION_KEYS": Fernet.generate_key().decode()}
        stack.up().evaluate(SET_UP)
        return Campaign(stack, seed, tenants, uploads).run(redis, postgres, outage, per_second)


class Campaign:
    def __init__(self, stack, seed, tenants, uploads):
        self.stack, self.sandbox, self.seed = stack, stack.sandbox, seed
        # Three fifths by the form, and a fifth in each of two sheets.
        self.singles = onboardings.plan(seed, tenants - 2 * (tenants // 5))
        self.sheet, self.restored_sheet = (onboardings.plan(seed, tenants // 5, series) for series in "sr")
        self.wishes = self.singles + self.sheet + self.restored_sheet
        self.uploads = files.prepare(stack, seed, uploads)
        self.hanging_uploads = files.prepare(stack, seed, uploads // 4, "hanging")
        self.hanging = self.hanging_uploads[1]
        self.replaced_in = restoring.prepare(stack)
        self.faults, self.story = Counter(), Counter()

    def run(self, redis, postgres, outage, per_second):
        stack, sandbox = self.stack, self.sandbox
        for wish in self.wishes:
            if wish.taken:
                sandbox.add_tenant(wish.name, wish.external_id)
        before = sandbox.tenants()

        with leaks.overhearing(redis and redis.url) as broker:
            sandbox.chaos(self.seed, onboardings.ODDS | files.ODDS, seconds=0.2)
            plans = self.storm(redis, outage, per_second)
            restore = (stack, postgres, self.replaced_in, self.restored_sheet, self.settle)
            self.faults.update(restoring.restore_during_a_batch(*restore))
            sandbox.chaos(0, {})
            # As the manual says after a restore. It also fills in what an odd answer left out.
            assert stack.manage("sync", timeout=600).returncode == 0
            self.settle()

        wrong, states = onboardings.judge(stack, self.wishes, before)
        self.faults.update(wrong)
        for plan in plans:
            self.faults.update({f"{fault} files": count for fault, count in files.judge(stack, plan).items()})
        secrets = [onboardings.MARKER, "X-Amz-Signature="]
        secrets += [sandbox.tenant_token(tenant.id) for tenant in sandbox.tenants()[-50:]]
        self.faults["leaked markers"] = len(leaks.find(secrets, leaks.stored(stack) | {"broker": broker}))
        spoiled = Counter(call.fault for call in sandbox.calls() if call.fault)
        self.story.update({"files": sum(len(plan.expected) for plan in plans), "spoiled calls": spoiled.total()})
        self.story.update({"odd answers": spoiled["odd"], "calls that hung": spoiled["hang"], **states})
        return dict(self.faults), dict(self.story)

    def storm(self, redis, outage, per_second):
        stack, saboteur = self.stack, Saboteur(self.stack, redis, self.seed)
        seconds = len(self.singles) / per_second
        self.hang()
        with ThreadPoolExecutor() as pool:
            sabotage = pool.submit(saboteur.run)
            try:
                feed = f"from tests.campaign.tenants import feed; feed({self.seed}, {len(self.singles)}, {per_second})"
                work = [
                    pool.submit(files.start, stack, *self.uploads, seconds / self.uploads[-1]),
                    pool.submit(files.start, stack, *self.hanging_uploads, 0),
                    pool.submit(stack.evaluate, feed, timeout=3600),
                    pool.submit(onboardings.import_sheet, stack, self.sheet),
                ]
                time.sleep(seconds / 2)
                self.go_down(outage)
                plans = [each.result() for each in work][:2]
                # The workers go on being harmed while they catch up.
                time.sleep(seconds / 2)
            finally:
                saboteur.done.set()
            sabotage.result()
        # Everyone else's work must end while three tenants still hang.
        self.settle(f"exclude(group__in={list(self.hanging)})")
        self.sandbox.clear_faults()
        self.settle()
        self.story["uploads retried together"] = stack.evaluate(RETRY.format(list(self.hanging)))
        self.settle()
        taken_over = "result = sum('taken over' in str(job.timeline) for job in Job.objects.all())"
        self.story.update({"jobs taken over": stack.evaluate(taken_over), **saboteur.harm})
        return plans

    def hang(self):
        for platform_id in self.hanging.values():
            self.sandbox.outage("hang", tenant_id=platform_id)

    def go_down(self, seconds):
        self.sandbox.clear_faults()
        self.sandbox.outage("html", status=503)
        time.sleep(seconds)
        self.sandbox.clear_faults()
        back = time.time()
        self.hang()

        def first_create():
            return next((call.at for call in self.sandbox.calls("POST /tenants") if call.at > back), None)

        self.story["seconds to carry on"] = round(wait_for(first_create, 600, "work to carry on") - back)
        self.story["calls in the outage"] = sum(call.status == 503 for call in self.sandbox.calls())
        self.faults["calls too many in the outage"] = max(self.story["calls in the outage"] - OUTAGE_CALLS, 0)
        self.faults["seconds too late after it"] = max(self.story["seconds to carry on"] - RESUME_SECONDS, 0)

    def settle(self, narrow="all()"):
        busy = f"Job.objects.active().{narrow}.exists() or Batch.objects.filter(state='running').exists()"
        self.stack.evaluate(f"import time\nwhile {busy}: time.sleep(0.2)", timeout=1200)
