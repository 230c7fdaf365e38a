"""The uploads' part in the fault campaign: what is queued, what may go wrong, and how the outcome is judged."""

import random
from collections import defaultdict
from dataclasses import dataclass, field
from hashlib import sha256

from tests.support.uploads import add_tenants

LOST_ANSWERS = {"drop_before": 0.03, "drop_after": 0.04, "error_before": 0.02, "error_after": 0.02, "garbage": 0.02}
LOST_ANSWERS |= {"odd": 0.05}
CUT_SHORT = {"reset_midway": 0.05, "drop_after": 0.04, "error_before": 0.02}
ODDS = {
    "POST /tenant/files/presign": LOST_ANSWERS | {"rate_limit": 0.02},
    "PUT storage": CUT_SHORT | {"expire": 0.04},
    "POST /tenant/files/confirm": LOST_ANSWERS | {"gateway_timeout": 0.03},
    "POST /tenant/files/upload": CUT_SHORT | {"garbage": 0.03, "odd": 0.1},
    "GET /tenant/files": {"drop_before": 0.03, "html": 0.02, "garbage": 0.02, "odd": 0.1},
    "GET /tenant/files/:id": {"drop_before": 0.04, "html": 0.03, "odd": 0.05},
}
SIZES = [0, 1, 20_000, 20_000, 300_000, 1 << 20, 5 << 20]
# Now and then come enough small files at once to share jobs.
CROWD, CROWD_EVERY = 36, 25
# What the web server does with an offer and its bytes. It runs in the shell, so that the campaign may kill anything.
QUEUE = """
import io, random, time
from filesrepo.uploads import receiving
from portal.audit.trail import Actor
wanted, actor, result = {wanted!r}, Actor.command(), []
for pk, files in wanted:
    offers = [receiving.UploadRequest(name, size, choice=receiving.Choice(choice)) for name, size, choice, _ in files]
    receiving.create_uploads(Tenant.objects.get(pk=pk), offers, actor)
    for offer, (_, size, _, seed) in zip(offers, files):
        if offer.upload:
            receiving.receive(offer.upload, 0, io.BytesIO(random.Random(seed).randbytes(size)).read, actor)
        result.append(offer.upload and offer.upload.name)
    receiving.queue_received([offer.upload for offer in offers if offer.upload], actor)
    time.sleep({pause})
"""


@dataclass
class Plan:
    # (the platform's tenant id, name) -> the digest that an admitted upload must leave there.
    expected: dict[tuple[int, str], str] = field(default_factory=dict)
    # The same key -> the sandbox's record of a file that was there before.
    existing: dict = field(default_factory=dict)
    replacing: set[tuple[int, str]] = field(default_factory=set)


def prepare(stack, seed, count, series="uploads"):
    """Plan `count` uploads. Crowds of small files, and offers that lose a race for their name, come on top."""
    dice, plan, sandbox = random.Random(seed), Plan(), stack.sandbox
    tenants = dict(add_tenants(stack, *(f"{series}-{seed}-{number}" for number in range(3))))
    wanted = []
    for number in range(count):
        pk, name = dice.choice(list(tenants)), f"relatório #{number}.bin"
        if number % CROWD_EVERY == CROWD_EVERY // 5:
            wanted.append((pk, [(f"nota {number}-{n}.xml", 2000, "", dice.random()) for n in range(CROWD)]))
        story = dice.choice(["new", "new", "new", "replace", "keep-both", "race"])
        if story == "race" and wanted:
            pk, [(name, *_), *_] = wanted[-1]
            wanted.append((pk, [(name, 10, "", dice.random())]))
        elif story in ("replace", "keep-both"):
            plan.existing[tenants[pk], name] = sandbox.add_file(tenants[pk], name, dice.randbytes(100))
        if story == "replace":
            plan.replacing.add((tenants[pk], name))
        choice = {"new": "", "race": "keep-both"}.get(story, story)
        wanted.append((pk, [(name, dice.choice(SIZES), choice, dice.random())]))
    assert stack.manage("sync").returncode == 0
    return plan, tenants, wanted, count


def start(stack, plan, tenants, wanted, count, pause):
    names = stack.evaluate(QUEUE.format(wanted=wanted, pause=pause), timeout=3600)
    offered = [(pk, size, content) for pk, files in wanted for _, size, _, content in files]
    for (pk, size, content), name in zip(offered, names, strict=True):
        if name:
            assert (tenants[pk], name) not in plan.expected, f"Two uploads were admitted as {name}"
            plan.expected[tenants[pk], name] = sha256(random.Random(content).randbytes(size)).hexdigest()
    assert len(plan.expected) >= count, "Some uploads were not admitted"
    return plan


def judge(stack, plan):
    """From the sandbox's records alone. Call it once no job is active."""
    found = defaultdict(list)
    for tenant_id in {tenant_id for tenant_id, _ in plan.expected}:
        for file in stack.sandbox.files(tenant_id):
            found[tenant_id, file.file_name].append(file)
    verdict = dict.fromkeys(["lost", "corrupt", "duplicated", "overwritten"], 0)
    for key, files in found.items():
        verdict["duplicated"] += len(files) - (key in plan.expected or key in plan.existing)
    for key, digest in plan.expected.items():
        old = plan.existing.get(key)
        new = [file for file in found[key] if not old or file.writes > old.writes]
        verdict["lost"] += not new
        verdict["corrupt"] += sum(file.sha256 != digest for file in new)
    for key, old in plan.existing.items():
        now = next((file for file in found[key] if file.id == old.id), None)
        verdict["lost"] += now is None
        verdict["overwritten"] += bool(now) and key not in plan.replacing and now.writes != old.writes
    return verdict
