"""The fault campaign: real workers do real work while everything around them fails.

The chosen parts work at once, through a storm with an outage in it. Each is then judged from the sandbox's records.
"""

import contextlib
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cryptography.fernet import Fernet

from portal.sandbox import catalogue
from portal.sandbox.control import running
from tests.campaign import tenants, uploads
from tests.campaign.api import Api
from tests.campaign.customers import Customers
from tests.campaign.onboarding import Onboarding
from tests.campaign.part import MARKER
from tests.campaign.rollouts import Rollouts
from tests.campaign.saboteur import Saboteur
from tests.support import leaks
from tests.support.mail import MailServer
from tests.support.receiver import Receiver
from tests.support.servers import wait_for

OUTAGE_CALLS, RESUME_SECONDS = 150, 60
TOO_LATE = "seconds too late after the outage"
# The API is first, so that the events of every tenant are judged. Onboarding is last, since it ends with a restore.
PARTS = {"api": Api, "customers": Customers, "rollouts": Rollouts, "onboarding": Onboarding}
SET_UP = f"""
from onboarding.services import tokens
from portal.audit.trail import Actor
tokens.save_shared_agent(Agent(), "Nuvem", {catalogue.SHARED_AGENT_TOKEN!r}, Actor.system())
User.objects.create_superuser("staff")
"""
# It is requested in the outage, so that there is always work that waits for its end.
WITNESS = "from tests.support.work import request_tenant; request_tenant('Testemunha', 'witness')"
TAKEN_OVER = "result = sum('taken over' in str(job.timeline) for job in Job.objects.only('timeline'))"


def campaign(stack, redis, postgres, parts, *, seed, outage, rest=0, rounds=None):
    """`parts` holds the options of each by its name. Returns the faults (all should be 0) and what each went through.

    `rest` and `rounds` are the saboteur's.
    """
    with contextlib.ExitStack() as servers:
        # The sandbox runs apart from the portal, which may be restored.
        folder = Path(servers.enter_context(tempfile.TemporaryDirectory()))
        sandbox = servers.enter_context(running(folder, apply_seconds=0.5))
        # So a tenant is looked for by its place in the listing, which shifts as the parts work.
        sandbox.configure(list_paged=True)
        mail = servers.enter_context(MailServer())
        stack.env |= {"HORUSBI_API_URL": sandbox.url, "PORTAL_ENCRYPTION_KEYS": Fernet.generate_key().decode()}
        # Each customer comes from an address of their own, as through a proxy.
        stack.env |= {"EMAIL_URL": mail.url, "PORTAL_PROXIES": "127.0.0.1"}
        stack.up().evaluate(SET_UP)
        needs = {"rollouts": {"mail": mail}, "onboarding": {"postgres": postgres}}
        needs["api"] = {name: servers.enter_context(Receiver()) for name in ("flaky", "dead")}
        made = {name: PARTS[name](stack, seed, **parts[name], **needs.get(name, {})) for name in PARTS if name in parts}

        with leaks.overhearing(redis and redis.url) as broker:
            sandbox.chaos(seed, tenants.ODDS | uploads.ODDS, seconds=0.2)
            story = storm(stack, made.values(), Saboteur(stack, redis, seed, rest, rounds), outage)
            for part in made.values():
                part.judge()

        secrets = [MARKER, "X-Amz-Signature=", *(secret for part in made.values() for secret in part.secrets)]
        secrets += [sandbox.tenant_token(tenant.id) for tenant in sandbox.tenants()[-50:]]
        elsewhere = {
            "broker": broker,
            "mail": b"".join(each.get_body().get_payload(decode=True) for each in mail.messages),
        }
        leaked = leaks.find(secrets, leaks.stored(stack) | elsewhere)
        print(*(f"leaked markers: {secret[:15]} in {place}\n" for secret, place in leaked), end="")
        spoiled = Counter(call.fault for call in sandbox.calls() if call.fault)
    story |= {"spoiled calls": spoiled.total(), "odd answers": spoiled["odd"], "calls that hung": spoiled["hang"]}
    faults = {
        "leaked markers": len(leaked),
        "calls too many in the outage": max(story["calls in the outage"] - OUTAGE_CALLS, 0),
        TOO_LATE: max(story["seconds to carry on"] - RESUME_SECONDS, 0),
    }
    for name, part in made.items():
        faults |= {f"{name}: {label}": number for label, number in part.faults.items()}
        story |= {f"{name}: {label}": number for label, number in part.story.items()}
    return faults, story


def storm(stack, parts, saboteur, outage):
    for part in parts:
        part.hang()
    with ThreadPoolExecutor(len(parts) + 1) as pool:
        sabotage, work = pool.submit(saboteur.run), [pool.submit(part.work) for part in parts]
        try:
            wait_for(lambda: any(each.done() for each in work) or any(part.under_way.is_set() for part in parts), 3600)
            story = go_down(stack, parts, outage)
            for each in work:
                each.result()
        finally:
            saboteur.done.set()
        sabotage.result()
    stack.sandbox.clear_faults()
    return story | {"jobs taken over": stack.evaluate(TAKEN_OVER), **saboteur.harm}


def go_down(stack, parts, seconds):
    sandbox = stack.sandbox
    sandbox.clear_faults()
    sandbox.outage("html", status=503)
    stack.evaluate(WITNESS)
    wait_for(
        lambda: any(call.status == 503 for call in sandbox.calls("POST /tenants") + sandbox.calls("GET /tenants")), 600
    )
    time.sleep(seconds)
    sandbox.clear_faults()
    back = time.time()
    for part in parts:
        part.hang()

    def first_create():
        time.sleep(0.5)
        return next((call.at for call in sandbox.calls("POST /tenants") if call.at > back), None)

    return {
        "seconds to carry on": round(wait_for(first_create, 600, "work to carry on") - back),
        "calls in the outage": sum(call.status == 503 for call in sandbox.calls()),
    }
