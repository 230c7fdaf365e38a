"""Fills a new sandbox portal, through the same workflows and jobs that staff use."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from django.contrib.auth.models import User

from filesrepo.mirror import refreshing
from onboarding.models import Agent, Template, Tenant
from onboarding.services import sync, tenant_requests, tokens
from onboarding.services.tenant_requests import TemplateChoice, TenantRequest
from onboarding.services.validation import VariableInput
from portal.audit.trail import Actor
from portal.jobs.models import Job
from portal.jobs.runner import run_job
from portal.sandbox import catalogue
from portal.sandbox.control import Sandbox
from portal.upstream import platform

API_VARIABLES: list[dict[str, object]] = [
    {
        "key": "API_KEY",
        "label": "Chave da API",
        "description": "Gerada no painel da loja",
        "secret": True,
        "required": True,
    },
    {"key": "CNPJ_EMPRESA", "label": "CNPJ", "description": "CNPJ da matriz", "kind": "cnpj"},
]
DATABASE_VARIABLES: list[dict[str, object]] = [
    {"key": "DB_HOST", "label": "Servidor do ERP", "description": "Nome ou endereço IP", "required": True},
    {"key": "DB_USER", "label": "Usuário do banco", "description": "Basta poder ler", "default": "horus"},
    {"key": "DB_PASSWORD", "label": "Senha do banco", "secret": True, "required": True},
]
INSTALL_INSTRUCTIONS = (
    "1. Baixe o instalador do agente em um servidor que alcance o ERP.\n"
    "2. Execute-o como administrador.\n"
    "3. Cole o token quando ele for pedido."
)
API_VALUES = [
    VariableInput("API_KEY", "chave-de-exemplo", True),
    VariableInput("CNPJ_EMPRESA", "12ABC34501DE35", False),
]
DATABASE_VALUES = [
    VariableInput("DB_HOST", "erp.interno", False),
    VariableInput("DB_USER", "horus", False),
    VariableInput("DB_PASSWORD", "exemplo", True),
]
CONTENT = "produto;total\npão;1200\n".encode() * 400


def seed(apply_seconds: float) -> None:
    """The catalogue, and the tenants demo-1 to demo-7 that the manual uses. `demo_history.seed` adds a past."""
    actor = Actor.system(User.objects.filter(is_superuser=True).first())
    with quick_sandbox(apply_seconds) as sandbox:
        for request in add_catalogue(actor):
            tenant_requests.submit(request, actor)
        run_jobs()
        add_files(sandbox)
        adopt_one(sandbox, actor)


@contextmanager
def quick_sandbox(apply_seconds_afterwards: float) -> Iterator[Sandbox]:
    sandbox = Sandbox(platform.api_url())
    sandbox.configure(apply_seconds=0)
    try:
        yield sandbox
    finally:
        sandbox.configure(apply_seconds=apply_seconds_afterwards)


def run_jobs() -> None:
    """Run the jobs that are due. One that has to wait is left for later, so the portal's start never hangs on it."""
    while job := Job.objects.due().order_by("pk").first():
        run_job(job.pk, logging.DEBUG)


def add_catalogue(actor: Actor) -> list[TenantRequest]:
    """Add the templates and the shared agent, and return the requests for demo-1 to demo-6."""
    retail = _template("Varejo (API)", API_VARIABLES, platform_template=catalogue.API_TEMPLATE)
    erp = _template("ERP local", DATABASE_VARIABLES, platform_template=catalogue.DATABASE_TEMPLATE)
    line = _template("Linha Varejo", API_VARIABLES, platform_group=catalogue.PRODUCT_LINE)
    broken = _template("Sempre falha", [], platform_template=catalogue.BROKEN_TEMPLATE)
    cloud = tokens.save_shared_agent(Agent(), "Nuvem", catalogue.SHARED_AGENT_TOKEN, actor)
    return [
        TenantRequest("Padaria Pão Dourado", "demo-1", retail, cloud, variables=API_VALUES, first_load=True),
        TenantRequest("Metalúrgica São Jorge", "demo-2", erp, None, variables=DATABASE_VALUES, first_load=True),
        TenantRequest("Farmácia Boa Saúde", "demo-3", line, cloud, variables=API_VALUES[:1]),
        TenantRequest("Transportes Ipê", "demo-4", broken, None),
        TenantRequest(catalogue.FOREIGN_TENANT_NAME, "demo-5", retail, cloud, variables=API_VALUES),
        TenantRequest("Ótica Visão Clara", "demo-6", line, cloud, variables=API_VALUES),
    ]


def add_files(sandbox: Sandbox) -> None:
    """Give demo-1 files that did not come through the portal. The platform makes its export public."""
    bakery = Tenant.objects.get(external_id="demo-1")
    for name, origin in [("Vendas de março.csv", "api"), ("estoque.csv", "etl"), ("Exportação de clientes.csv", "dw")]:
        sandbox.add_file(int(bakery.platform_id or 0), name, CONTENT, origin)


def adopt_one(sandbox: Sandbox, actor: Actor) -> None:
    """Find demo-7, which was made on the platform itself, and read everyone's files."""
    sandbox.add_tenant("Construtora Horizonte", "demo-7")
    sync.request_sync(actor)
    run_jobs()
    refreshing.request_all(actor)
    run_jobs()


def _template(name: str, variables: list[dict[str, object]], **ids: int) -> TemplateChoice:
    template = Template.objects.create(
        name=name, install_instructions=INSTALL_INSTRUCTIONS, **{field: str(value) for field, value in ids.items()}
    )
    for variable in variables:
        template.variables.create(**variable)
    return TemplateChoice.of(template)
