"""Gives the demo six months of history, by running the real services with the clock set back.

Nothing is dated afterwards, so timelines, reports and the append-only audit trail agree. Nobody gets a password,
and the API key and the set-up links' tokens are thrown away, so the printed password stays the only way in.
"""

import io
import random
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta, tzinfo
from typing import Any
from unittest import mock

from django.contrib.auth.models import Group, User
from django.utils import timezone

from filesrepo import links as file_links
from filesrepo.mirror import refreshing
from filesrepo.models import File
from filesrepo.uploads import receiving
from onboarding.batches.importing import importer, planning
from onboarding.batches.rollouts import previews
from onboarding.batches.rollouts.actions import ACTIONS
from onboarding.batches.sheets import reading
from onboarding.models import Tenant
from onboarding.services import cnpj, loads, proposals, records, tenant_requests
from onboarding.services.record_changes import ContactInput, RecordChange
from onboarding.services.tenant_requests import TenantRequest
from onboarding.services.validation import VariableInput
from portal.accounts import people
from portal.api import keys
from portal.api.models import ApiKey
from portal.api.webhooks import services as webhooks
from portal.audit.models import Via
from portal.audit.trail import Actor
from portal.customer import branding, entry, links
from portal.customer.checklist import Checklist
from portal.dashboard.closing import services as closing
from portal.jobs.models import WorkerPresence
from portal.ops import demo
from portal.sandbox.control import Sandbox

# A story does a step, then yields the number of working days until its next one.
Story = Iterator[int]
WORKING_DAYS = 130
STAFF = {"coordenacao": "Administrator", "implantacao": "Operator", "suporte": "Operator", "estagio": "Operator"}
# Name -> how many working days ago it was requested.
CUSTOMERS = {
    "Supermercado Bom Preço": 126,
    "Laticínios Serra Azul": 117,
    "Papelaria Aquarela": 104,
    "Têxtil Vale do Sol": 98,
    "Pet Shop Quatro Patas": 91,
    "Madeireira Araucária": 80,
    "Calçados Passo Firme": 72,
    "Frigorífico Campo Belo": 66,
    "Empório do Cerrado": 55,
    "Autopeças Rota Sul": 47,
    "Floricultura Primavera": 36,
    "Gráfica Ponto Final": 29,
    "Sorveteria Tropical": 18,
    "Vinícola Monte Claro": 14,
}
BRANCHES = ["Campinas", "Londrina", "Niterói", "Olinda"]
ADDRESS = "192.0.2.10"


def seed(apply_seconds: float) -> None:
    with demo.quick_sandbox(apply_seconds) as sandbox:
        History(sandbox).play()


class History:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox, self.random, self.behind = sandbox, random.Random(1), timedelta()
        self.agenda: dict[int, list[Story]] = defaultdict(list)

    def play(self) -> None:
        opening = timezone.localtime().replace(hour=9, minute=0)
        days = [day for back in range(2 * WORKING_DAYS) if (day := opening - timedelta(back + 1)).weekday() < 5]
        self.agenda[WORKING_DAYS].append(self.set_up())
        with self.movable_clock():
            for ago in range(WORKING_DAYS, 0, -1):
                moment = days[ago - 1]
                for story in self.agenda[ago]:
                    self.set_clock(moment := moment + timedelta(minutes=self.random.randint(20, 100)))
                    if (wait := next(story, None)) is not None:
                        self.agenda[ago - wait].append(story)
                    demo.run_jobs()
        self.today()

    @contextmanager
    def movable_clock(self) -> Iterator[None]:
        """Every date that the portal stores comes from `timezone.now`, which asks this class."""

        class Clock(datetime):
            @staticmethod
            def now(tz: tzinfo | None = None) -> Any:
                return datetime.now(tz) - self.behind

        with mock.patch.object(timezone, "datetime", Clock):
            try:
                yield
            finally:
                self.set_clock(datetime.now().astimezone())

    def set_clock(self, moment: datetime) -> None:
        step = moment - timezone.now()
        self.behind -= step
        self.sandbox.advance_clock(step.total_seconds())
        # Or the jump would look like a restored disk, and requests would lapse.
        WorkerPresence.objects.update(seen_at=moment)

    def set_up(self) -> Story:
        """The first day. It puts every other story on the agenda."""
        for username, group in STAFF.items():
            user = User(username=username)
            user.set_unusable_password()
            people.save(user, [Group.objects.get(name=group)], Actor.system())
        manager = _staff("coordenacao")
        branding.save("Sua Empresa", "#1f5f8b", None, manager)
        retail, erp, *_others = examples = demo.add_catalogue(manager)
        for number, (name, ago) in enumerate(CUSTOMERS.items()):
            request = replace(retail if number % 3 == 2 else erp, name=name, external_id=str(2001 + number))
            owner = "suporte" if number % 2 else "estagio" if ago > 90 else "implantacao"
            self.agenda[ago].append(self.by_link(request, owner))
        for request, ago in zip(examples, [84, 13, 7, 2, 1, 24], strict=True):
            self.agenda[ago].append(self.example(request))
        self.agenda[4].append(self.by_link(replace(erp, name="Hotel Mar Aberto", external_id="2015"), "suporte", 9))
        self.agenda[61].append(self.chain())
        self.agenda[40].append(self.departures())
        self.agenda[20].append(self.integration(replace(erp, name="Academia Corpo Leve", external_id="2016")))
        yield from ()

    def submit(self, request: TenantRequest, owner: str, due_in: int) -> Tenant:
        """Request a tenant with a whole record."""
        number = _cnpj(Tenant.objects.count() + 1)
        variables = [replace(each, value=number) if each.key == "CNPJ_EMPRESA" else each for each in request.variables]
        record = RecordChange(
            cnpj=number,
            due=(timezone.localdate() + timedelta(due_in)).isoformat(),
            tags=["varejo" if request.shared_agent else "erp", self.random.choice(["sul", "sudeste", "nordeste"])],
            contacts=[
                ContactInput(role, f"{role.lower()}.{request.external_id}@example.com") for role in ("TI", "Financeiro")
            ],
        )
        return tenant_requests.submit(replace(request, record=record, variables=variables), _staff(owner))

    def by_link(self, request: TenantRequest, owner: str, silence: int = 0) -> Story:
        """The customer gives the secrets and, if the agent is their own, installs it."""
        secrets = {each.key: each.value for each in request.variables if each.secret}
        asked = [VariableInput(key, "", True, ask_customer=True) for key in secrets]
        variables = [each for each in request.variables if not each.secret] + asked
        tenant = self.submit(replace(request, variables=variables), owner, due_in=3 if silence else 21)
        invitation = links.make(tenant, _staff(owner), days=30)
        yield silence or self.random.randint(1, 4)
        entry.try_code(invitation.link, invitation.code, invitation.link.actor(ADDRESS))
        _checklist(invitation).give_values(secrets, [])
        if not request.shared_agent:
            yield self.random.randint(1, 6)
            _checklist(invitation).reveal_token()
            self.sandbox.install_agent(int(_tenant(request.external_id).platform_agent_id))
            _checklist(invitation).mark_installed()
            yield self.random.randint(1, 2)
            loads.confirm_data(_tenant(request.external_id), _staff(owner))

    def example(self, request: TenantRequest) -> Story:
        """One of the manual's tenants. Two are left to their schedule, which keeps the worklist short."""
        actor = _staff("implantacao")
        tenant = self.submit(request, actor.name, due_in=12)
        yield 2
        if tenant.external_id == "demo-1":
            demo.add_files(self.sandbox)
            _upload("Metas do ano.csv", actor)
            records.add_note(tenant, "Treinamento feito. O financeiro envia as metas todo trimestre.", actor)
        elif tenant.external_id == "demo-2":
            records.add_note(tenant, "A TI só instala o agente na próxima janela de manutenção.", actor)
        elif tenant.external_id in ("demo-3", "demo-6"):
            loads.leave_to_schedule(_tenant(tenant.external_id), actor)

    def chain(self) -> Story:
        """A chain's shops come in a sheet, and later get a load in one rollout."""
        lines = ["nome;external_id;template;agente;first_load;etiquetas;secret:API_KEY;var:CNPJ_EMPRESA"]
        lines += [
            f"Lojas Girassol {town};{3000 + number};Varejo (API);Nuvem;sim;varejo, girassol;exemplo;{_cnpj(99, number)}"
            for number, town in enumerate(BRANCHES, 1)
        ]
        actor = _staff("coordenacao")
        importer.queue(planning.plan(reading.read("\n".join(lines).encode())), "Lojas Girassol.csv", actor)
        yield 52
        shops = Tenant.objects.filter(tags__name="girassol").values_list("pk", flat=True)
        rollout, _job = previews.create(ACTIONS["load"], list(shops), {}, actor)
        demo.run_jobs()
        previews.confirm(rollout, actor, trial=False)

    def departures(self) -> Story:
        """A colleague leaves, and later a customer."""
        manager, leaver = _staff("coordenacao"), User.objects.get(username="estagio")
        leaver.is_active = False
        people.save(leaver, list(leaver.groups.all()), manager, heir=_staff("suporte").user)
        yield 12
        refreshing.refresh(tenant := _tenant("2003"))
        closing.close(tenant, manager, typed_name=tenant.name, shown=closing.Inventory(tenant).version())

    def integration(self, request: TenantRequest) -> Story:
        """The CRM gets a key and proposes a tenant. Its webhook is off, and would reach only the sandbox."""
        manager = _staff("coordenacao")
        keys.make("CRM", Group.objects.get(name="Operator"), manager, proposes=True)
        events: list[str] = [*webhooks.EVENT_TYPES]
        webhooks.save_endpoint(None, manager, name="CRM", url=self.sandbox.url, event_types=events, enabled=False)
        yield 19
        ApiKey.objects.update(last_used_at=timezone.now())
        proposals.propose(request, keys.actor_of(ApiKey.objects.get(), ADDRESS))

    def today(self) -> None:
        """What would have expired, or been cleared away, if it were older."""
        actor = _staff("suporte")
        demo.adopt_one(self.sandbox, Actor.system())
        file_links.sign(File.objects.get(name="Metas do ano.csv"), 7 * 86400, "Contabilidade", actor)
        _upload("Preços.csv", actor)
        for route in ("POST /tenant/files/upload", "POST /tenant/files/presign"):
            self.sandbox.fault(route, "error_before", status=400)
        demo.run_jobs()
        self.sandbox.clear_faults()


def _cnpj(company: int, branch: int = 1) -> str:
    """Valid, but spelt so that nobody takes it for a real company's."""
    return next(filter(cnpj.is_valid, (f"DEMO{company:04}{branch:04}{digits:02}" for digits in range(100))))


def _staff(username: str) -> Actor:
    return Actor(Via.BROWSER, User.objects.get(username=username), username, ADDRESS)


def _tenant(external_id: str) -> Tenant:
    return Tenant.objects.get(external_id=external_id)


def _checklist(invitation: links.Invitation) -> Checklist:
    return Checklist(entry.find(invitation.link.key) or invitation.link, ADDRESS)


def _upload(name: str, actor: Actor) -> None:
    request = receiving.UploadRequest(name, len(demo.CONTENT))
    receiving.start_uploads(_tenant("demo-1"), [request], actor)
    receiving.receive(request.upload, 0, io.BytesIO(demo.CONTENT).read, actor)
    receiving.queue_received([request.upload], actor)
