"""The fault campaign: real workers do real work while everything around them fails.

python -m benchmarks.campaign [--tenants 1000] [--uploads 200] [--seed 1] [--stack embedded|production]
"""

import argparse
import contextlib
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks import campaign_tenants, campaign_uploads
from tests.support import leaks
from tests.support.servers import Postgres, Redis, wait_for
from tests.support.stack import Stack


class Saboteur:
    """Does each kind of harm in a seeded order, round after round, until told to stop."""

    def __init__(self, stack, redis, seed):
        self.stack, self.redis, self.draw = stack, redis, random.Random(seed)
        self.lease = stack.evaluate("from django.conf import settings; result = settings.JOB_LEASE_SECONDS")
        self.done, self.harm = threading.Event(), Counter()

    def run(self):
        acts = [self.kill_worker, self.freeze_worker] + ([self.kill_redis, self.flush_redis] if self.redis else [])
        while not (self.harm and self.done.is_set()):
            for act in self.draw.sample(acts, len(acts)):
                act()
                self.harm[act.__name__.replace("_", " ")] += 1
                time.sleep(self.draw.uniform(0, self.lease / 4))

    def _victims(self):
        return self.stack.workers(["tenants", "batches", "uploads"])

    def _each(self, workers, signal):
        for worker in workers:
            with contextlib.suppress(psutil.NoSuchProcess):
                signal(worker)

    def kill_worker(self):
        self._each(self._victims(), psutil.Process.kill)

    def freeze_worker(self):
        """Stand-ins take the frozen workers' jobs, so that these thaw to find their leases gone."""
        workers = self._victims()
        self._each(workers, psutil.Process.suspend)
        stand_in = self.stack.spawn("worker", "--queue=tenants", "--queue=batches", "--queue=uploads")
        time.sleep(self.lease + 2)
        self._each(workers, psutil.Process.resume)
        stand_in.terminate()

    def kill_redis(self):
        self.redis.kill()
        time.sleep(self.lease / 5)
        self.redis.start()

    def flush_redis(self):
        self.redis.client.flushall()


def campaign(stack, redis, *, seed, tenants, uploads, per_second=8):
    """Returns the faults found (all should be 0) and what the run went through."""
    stack.up("--apply-seconds", 0.5)
    sandbox, wishes = stack.sandbox, campaign_tenants.plan(seed, tenants)
    targets = campaign_uploads.prepare(stack, seed, uploads)
    for wish in wishes:
        if wish.taken:
            sandbox.add_tenant(wish.name, wish.external_id)
    before, saboteur = sandbox.tenants(), Saboteur(stack, redis, seed)

    with leaks.overhearing(redis and redis.url) as broker, ThreadPoolExecutor() as pool:
        sandbox.chaos(seed, campaign_tenants.ODDS | campaign_uploads.ODDS, seconds=0.2)
        sabotage = pool.submit(saboteur.run)
        try:
            feed = f"from benchmarks.campaign_tenants import feed; feed({seed}, {tenants}, {per_second})"
            queued = pool.submit(campaign_uploads.start, stack, *targets, tenants / per_second / uploads)
            stack.evaluate(feed, timeout=3600)
            files = queued.result()
        finally:
            saboteur.done.set()
        sabotage.result()
        wait_for(lambda: not stack.evaluate("result = Job.objects.active().exists()"), 1200, "the last job")
        sandbox.chaos(0, {})

    faults, states = campaign_tenants.judge(stack, wishes, before)
    faults |= {f"{fault} files": count for fault, count in campaign_uploads.judge(stack, files).items()}
    secrets = [campaign_tenants.MARKER, "X-Amz-Signature="] + [
        sandbox.tenant_token(t.id) for t in sandbox.tenants()[-50:]
    ]
    faults["leaked markers"] = len(leaks.find(secrets, leaks.stored(stack) | {"broker": broker}))
    takeovers = stack.evaluate("result = sum('taken over' in str(job.timeline) for job in Job.objects.all())")
    spoiled = sum(bool(call.fault) for call in sandbox.calls())
    return faults, {
        "files": len(files.expected),
        "spoiled calls": spoiled,
        "jobs taken over": takeovers,
        **saboteur.harm,
        **states,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenants", type=int, default=1000)
    parser.add_argument("--uploads", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--stack", choices=["embedded", "production"], action="append")
    options = vars(parser.parse_args())
    failed = False
    for name in options.pop("stack") or ["production", "embedded"]:
        with contextlib.ExitStack() as servers:
            env, redis, began = {}, None, time.monotonic()
            if name == "production":
                redis = servers.enter_context(Redis())
                env = {"REDIS_URL": redis.url, "DATABASE_URL": servers.enter_context(Postgres()).new_database()}
            stack = servers.enter_context(Stack(servers.enter_context(tempfile.TemporaryDirectory()), **env))
            faults, story = campaign(stack, redis, **options)
            print(f"\n{name}, {options}, {time.monotonic() - began:.0f} s")
            for label, number in (faults | story).items():
                print(f"  {number:>6}  {label}")
            if any(faults.values()):
                failed = True
                print(stack.log.read_text()[-5000:])
    sys.exit(failed)


if __name__ == "__main__":
    main()
