"""A person rolls out one change after another through the pages, and each is judged by what it changed."""

import random
import re
import time
from collections import Counter, defaultdict
from functools import partial
from itertools import count

from tests.campaign import rollout_kinds as kinds
from tests.campaign.part import CLIENT_FAULTS, Client, Part, together
from tests.support.uploads import Sender

SET_UP = """
from onboarding.services import records
from onboarding.services.record_changes import ContactInput, RecordChange
from portal.audit.trail import Actor
from portal.sandbox.catalogue import API_TEMPLATE
from tests.campaign.rollout_kinds import variables
from tests.support.work import request_tenant
User.objects.create_superuser("colleague")
template = Template.objects.create(name="Varejo", platform_template=API_TEMPLATE)
# Or the catalogue would learn it as a secret, from another part's tenants.
template.variables.create(key="CNPJ_EMPRESA")
result = {"template": template.pk, "tenants": []}
for number in numbers:
    tenant = request_tenant(f"Frota {number}", f"fleet-{number}", variables=variables(number), first_load=True)
    contact = ContactInput("TI", f"fleet-{number}@example.com")
    records.change_record(tenant, RecordChange(tags=["frota"] * (number < size), contact=contact), Actor.command())
    result["tenants"].append(tenant.pk)
"""
# What the platform never learns.
RECORDS = """
from django.db.models import Count
from portal.audit.models import Event
tenants = Tenant.objects.filter(external_id__startswith="fleet-").select_related("owner").prefetch_related("tags")
facts = {t.pk: {"owner": t.owner and t.owner.username, "due": t.due, "tags": sorted(tag.name for tag in t.tags.all()),
    "_needs": t.needs} for t in tenants}
events = Event.objects.filter(action__in=["tenant.record_changed", "tenant.data_confirmed", "agent.installed"])
for pk, action, times in events.values_list("tenant_id", "action").annotate(Count("pk")):
    facts.get(pk, {})[action] = times
result = [facts[pk] for pk in sorted(facts)]
"""
ON_PLATFORM = "nome dominio external_id status template_id agent_id applies loads empty_keys".split()  # noqa: SIM905
TO_CHANGE, DONE, FAILED, UNKNOWN, CANCELLED = "To change", "Done", "Failed", "Outcome unknown", "Cancelled"
LEFT_ALONE = ("Skipped", "Nothing to change")


class Rollouts(Part):
    FAULTS = (
        "done twice",
        "missed",
        "done outside the preview",
        "done though changed since the preview",
        "done while paused",
        "variables lost",
        "files lost",
        "other changes",
        "rows that disagree with the platform",
        *CLIENT_FAULTS,
    )

    def __init__(self, stack, seed, size, *, mail, only=kinds.KINDS):
        """Beside the `size` tenants that have the tag, a twentieth as many lack it."""
        super().__init__(stack, seed)
        self.size, self.mail, self.only, self.dice = size, mail, only, random.Random(f"{seed} rollouts")
        self.uploader = Sender(stack, "staff")
        self.browser = Client(self, self.uploader.headers)
        self.numbers = range(size + 1 + size // 20)
        refusal = {"status": 400, "body": {"status": "error", "message": "Limite de tenants atingido"}}
        self.sandbox.fault("POST /tenants", "answer_before", times=len(self.numbers), **refusal)
        made = stack.evaluate(f"numbers, size = {self.numbers}, {size}{SET_UP}")
        self.template, self.pks, self.online = made["template"], made["tenants"], set()
        self.settle()
        self.by_hand(self.numbers[size:], kinds.KINDS["retry"].meddle)

    def work(self):
        for name in self.only:
            began = time.monotonic()
            self.roll_out(name, kinds.KINDS[name])
            if name == "retry":
                self.furnish()
            print(f"Rolled out {name} in {time.monotonic() - began:.0f} s", flush=True)

    def tenants(self):
        """The platform's, by their number."""
        found = defaultdict(list)
        for tenant in self.sandbox.tenants():
            if tenant.nome.startswith("Frota "):
                found[int(tenant.nome.split()[1])].append(tenant)
        return found

    def furnish(self):
        # Or the periodic sync would fill in a token that an odd answer left out, and release a load during a rollout.
        self.sync("fleet-")
        for number, [tenant] in self.tenants().items():
            for name in ["older.csv", *[kinds.FILE] * kinds.has_file(number)]:
                self.sandbox.add_file(tenant.id, name, f"{name} of {number}".encode())
            if tenant.agent_id and not kinds.is_offline(number):
                self.sandbox.install_agent(tenant.agent_id)
                self.online.add(number)

    def facts(self):
        """All that is known of each tenant, from the sandbox, the mail server and the portal's records.

        A name that begins with `_` explains an outcome, and is not an effect.
        """
        odd = self.last_load_was_odd()
        misread = {call.tenant_id for call in self.sandbox.calls() if call.fault == "odd" and "/files" in call.route}
        facts, mails = (
            self.stack.evaluate(RECORDS),
            Counter(message["To"].addresses[0].username for message in self.mail.messages),
        )
        for number, same in self.tenants().items():
            known, tenant = facts[number], same[0]
            known |= {name: getattr(tenant, name) for name in ON_PLATFORM}
            known |= {"tenants": len(same), "mails": mails[tenant.external_id]}
            known |= {"_online": number in self.online, "_odd load": tenant.id in odd}
            known["_odd file"] = tenant.id in misread
            known |= {f"variable {key}": value for key, value in tenant.variables.items() if value}
            for file in self.sandbox.files(tenant.id):
                known.setdefault(f"file {file.file_name}", []).append(file.sha256)
                known[f"writes {file.file_name}"] = known.get(f"writes {file.file_name}", 0) + file.writes
        return facts

    def by_hand(self, numbers, call):
        self.stack.evaluate(kinds.BY_HAND.format([f"fleet-{number}" for number in numbers], call))
        self.settle(f"filter(group__in={[self.pks[number] for number in numbers]})")

    # What the person does

    def roll_out(self, name, kind):
        url = self.preview(kind)
        shown = self.rows(url)
        consented = {number for number, (result, _note) in shown.items() if result == TO_CHANGE}
        self.check(sorted(shown) == list(range(self.size)), "missed", name, "lists", sorted(shown))
        # The preview warns of each tenant whose files it could not read. A name in use is then found at its turn.
        self.unforeseen = {n for n in consented if kind.spares(n) and "could not be read just now" in shown[n][1]}
        self.count("names in use that a preview could not read", len(self.unforeseen))
        spared = filter(kind.spares, consented - self.unforeseen)
        self.check(not list(spared), "done outside the preview", name, "spares too few")
        self.check(len(consented) >= self.size // 10 * 5, "missed", name, "skips too many", Counter(shown.values()))
        if not consented:
            return self.count(f"{name}, with nothing to do")
        meddled = self.meddle(kind, consented)
        # One more tenant matches the filter between the preview and the confirmation.
        tag = "records.change_record(tenant, RecordChange(tags={}), actor)"
        self.stack.evaluate(kinds.BY_HAND.format([f"fleet-{self.size}"], tag.format(["frota"])))

        before = self.facts()
        confirm = partial(self.press, url, "confirm", trial="on", max_failures=3 + self.size // 50)
        together(confirm, confirm)
        self.steer(name, kind, url, trial=True)
        rows, after = self.rows(url), self.facts()
        self.compare(name, kind, consented, meddled, rows, before, after)
        if failed := {number for number, (result, _note) in rows.items() if result == FAILED}:
            self.count("failed rows retried", len(failed))
            self.press(url, "retry")
            self.steer(name, kind, url)
            earlier, rows = rows, self.rows(url)
            self.compare(f"{name}, retried", kind, failed, set(), rows, after, self.facts(), retried=True)
            kept = all(rows[number] == earlier[number] for number in rows.keys() - failed)
            self.check(kept, "rows that disagree with the platform", name, "the retry changed other rows")
        self.stack.evaluate(kinds.BY_HAND.format([f"fleet-{self.size}"], tag.format([])))
        for result, times in Counter(result for result, _note in rows.values()).items():
            self.count(f"rows: {result.lower()}", times)
            self.count(f"{name}: done", times * (result == DONE))

    def preview(self, kind):
        """Choose all that match the tag, fill in the form, and return the preview's address."""
        chosen = self.browser.post("/admin/batches/rollout/?tag=frota", data={"all": "on"}, allow_redirects=False)
        fields, files = kind.fields | {"template": self.template}, None
        if kind.sheet:
            lines = [
                ["external_id", *kinds.cells(0)],
                *([f"fleet-{n}", *kinds.cells(n).values()] for n in self.numbers),
            ]
            files = {"sheet": ("values.csv", "\n".join(map(";".join, lines)).encode())}
        if kind.content:
            self.uploader.endpoint = lambda _tenant: f"{self.stack.url}/admin/filesrepo/tray/tus/"
            self.uploader.send(None, kinds.FILE, kind.content)
        url = f"{chosen.headers['Location']}{kind.action}/"
        answer = self.browser.post(url, data=fields, files=files, allow_redirects=False)
        assert answer.is_redirect, answer.text
        for _ in range(2400):
            page = self.browser.page(answer.headers["Location"])
            if page.select_one("#row-1"):
                return answer.headers["Location"]
            if page.select_one(".notice.bad"):
                self.count("previews made again")
                self.press(answer.headers["Location"], "discard")
                return self.preview(kind)
            time.sleep(0.5)
        raise TimeoutError("The preview never came")

    def meddle(self, kind, consented):
        numbers = self.dice.sample(sorted(consented), min(1 + self.size // 50, len(consented) - 1))
        if isinstance(kind.meddle, str):
            self.by_hand(numbers, kind.meddle)
        else:
            tenants = self.tenants()
            for number in numbers:
                kind.meddle(self.sandbox, tenants[number][0].id)
        self.count("tenants changed after the preview", len(numbers))
        return set(numbers)

    def press(self, url, button, **fields):
        answer = self.browser.post(url.replace("/change/", f"/{button}/"), data=fields, allow_redirects=False)
        assert answer.is_redirect, answer.text

    def steer(self, name, kind, url, *, trial=False):
        """Resume it whenever it pauses, and pause or cancel it once, until it has ended."""
        interrupted, paused_with, deadline = False, 0, time.monotonic() + 3600
        while time.monotonic() < deadline:
            state, tiles = self.progress(url)
            self.check(tiles["waiting"] >= paused_with and not (trial and tiles["done"] > 1), "done while paused", name)
            paused_with = tiles["waiting"] * (state == "Paused")
            started = self.size - tiles["waiting"]
            if started >= self.size // 2:
                self.under_way.set()
            if state in ("Finished", CANCELLED) and not tiles["flying"]:
                return
            due = state == "Paused" if kind.cancelled else state == "Running" and not trial
            if due and not interrupted and started >= self.size // 10 * 4:
                interrupted, paused_with = True, 0
                self.press(url, "cancel" if kind.cancelled else "pause")
                self.count("cancels" if kind.cancelled else "pauses by hand")
            elif state == "Paused" and not tiles["flying"]:
                trial, paused_with = trial and not tiles["done"], 0
                self.press(url, "resume")
                self.count("resumes")
            else:
                time.sleep(0.5)
        raise TimeoutError(f"{name} never ended")

    def progress(self, url):
        """The state, and the count on each tile."""
        page = self.browser.page(f"{url}?show=flying")
        tiles = {tile["id"].removeprefix("tile-"): tile.strong.text for tile in page.select("#tiles a")}
        return page.select_one("#state").text.strip(), {
            name: int(text.replace(",", "")) for name, text in tiles.items()
        }

    def rows(self, url):
        """What the pages say of each tenant."""
        rows = {}
        for number in count(1):
            page = self.browser.page(f"{url}?p={number}")
            rows |= read_rows(page)
            if not page.select_one(f'a[href$="p={number + 1}"]'):
                return rows

    # The judge

    def compare(self, name, kind, consented, meddled, rows, before, after, *, retried=False):
        for number in self.numbers:
            old, new, wants = before[number], after[number], kind.wants(number)
            effects = (key for key in old | new if not key.startswith("_"))
            changes = {key: (old.get(key), new.get(key)) for key in effects if old.get(key) != new.get(key)}
            if kind.counter != "loads" and "variables_unconfirmed" in old["_needs"] and changes.get("loads") == (0, 1):
                # Confirming the variables releases the first load that they held.
                del changes["loads"]
            if kind.counter == "applies" and old["agent_id"] is None:
                # A tenant whose template had failed gets its first agent.
                changes.pop("agent_id", None)
            result, note = rows.get(number, (None, ""))
            check = partial(self.check_row, (name, f"fleet-{number}", result, note, changes))
            if number not in consented - self.unforeseen:
                check(not changes, "done outside the preview")
                continue
            if number in meddled:
                check(not changes, "done though changed since the preview")
            for key in () if "*" in kind.touches else changes.keys() - {*wants, kind.counter, *kind.touches}:
                lost = {"variable": "variables lost", "file": "files lost"}
                check(False, lost.get(key.split()[0], "other changes"))
            times = new.get(kind.counter, 0) - old.get(kind.counter, 0) if kind.counter else int(bool(changes))
            check(times <= 1, "done twice")
            reached = times > 0 and all(new.get(key) == value for key, value in wants.items())
            agrees = {DONE: reached or kind.also_done(new, times), FAILED: not reached, UNKNOWN: True}
            agrees = agrees.get(result, not changes)
            check(agrees, "rows that disagree with the platform")
            if result == "Skipped" and number not in meddled and new["_odd file"] and "preview showed" in note:
                # An odd answer made the file look like another version, so it was rightly not replaced.
                self.count("files left alone after an odd answer")
                continue
            if (
                result == "Skipped"
                and re.search("did not show.*lacks.*API_KEY", note)
                and "variable API_KEY" not in new
            ):
                # The catalogue learns this key from the first apply that leaves it empty.
                self.count("skipped for a variable that the catalogue learned")
                continue
            excused = [*LEFT_ALONE * (number in meddled or retried), *[CANCELLED] * kind.cancelled]
            check(result in (DONE, FAILED, UNKNOWN, *excused), "missed")

    def check_row(self, evidence, sound, fault):
        self.check(sound, fault, *evidence)


def read_rows(page):
    """Each row's result and note, by the tenant's number."""
    cells = ([" ".join(cell.text.split()) for cell in row.select("td")] for row in page.select("tr[id^=row-]"))
    return {int(re.sub(r"\D", "", external_id)): (result, note) for _number, external_id, result, note in cells}
