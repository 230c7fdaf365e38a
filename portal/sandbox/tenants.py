"""The tenant endpoints."""

import json
from sqlite3 import Connection
from typing import Any

from . import catalogue, variables
from .records import Tenant
from .state import SandboxState
from .wire import Refusal, Reply, Request, failure, success, whole_number

FAILING_STEP = "dataflows"


def create(state: SandboxState, request: Request) -> Reply:
    body = request.json
    external_id = _external_id(body)
    with state.transaction() as db:
        if row := db.execute("SELECT record FROM tenants WHERE external_id = ?", [external_id]).fetchone():
            existing = Tenant(**json.loads(row["record"]))
            return _outcome(state, db, existing, tokens=state.options.replay_returns_tokens, created=False)
        items = variables.parse(body.get("development_variables"))
        _refuse_two_templates(body)
        tenant = insert(state, db, body.get("nome"), external_id, body.get("dominio"))
        variables.store(tenant, items, with_overrides=False)
        try:
            tenant.step = "agent"
            tenant.agent_id = _agent_of(state, body.get("token"))
            tenant.step = "template"
            template_id = _template_of(state, body)
        except Refusal:
            if state.options.refusal_leaves_tenant:
                tenant.status = "failed"
                save(db, tenant)
                db.commit()
            raise
        if template_id is None:
            tenant.status, tenant.step = "ready", None
            save(db, tenant)
            return _outcome(state, db, tenant, created=True)
        _begin_apply(db, tenant)
    return _finish_apply(state, request, tenant, template_id, created=True)


def apply_template(state: SandboxState, request: Request, tenant_id: int) -> Reply:
    _refuse_two_templates(request.json)
    template_id = _template_of(state, request.json)
    if template_id is None:
        raise Refusal("Template not found")
    with state.transaction() as db:
        tenant = load(db, tenant_id)
        _begin_apply(db, tenant)
    return _finish_apply(state, request, tenant, template_id)


def run_schedules(state: SandboxState, request: Request, tenant_id: int) -> Reply:
    with state.transaction() as db:
        tenant = load(db, tenant_id)
        tenant.loads += 1
        save(db, tenant)
        agent = db.execute("SELECT installed FROM agents WHERE id = ?", [tenant.agent_id]).fetchone()
    if agent is None or tenant.template_id is None:
        raise Refusal("Nenhum agendamento para executar")
    offline = state.options.load_reports_offline and not agent["installed"]
    run = {"status": "error", "error": "AGENT_OFFLINE"} if offline else {"status": "queued"}
    return success({"runs": [run]})


def listing(state: SandboxState, request: Request) -> Reply:
    paged = state.options.list_paged
    with state.transaction() as db:
        rows = [_listed(state, db, tenant) for tenant in (ours(db, *request.page()) if paged else ours(db))]
        total = db.execute("SELECT count(*) FROM tenants WHERE ours").fetchone()[0]
    return success({"rows": rows, "total": total} if paged else rows)


def update(state: SandboxState, request: Request) -> Reply:
    body = request.json
    items = variables.parse(body.get("development_variables"))
    with state.transaction() as db:
        tenant = load(db, whole_number(body.get("id")))
        if body.get("nome", tenant.nome) != tenant.nome:
            tenant.nome = _free_name(db, body["nome"])
        if state.options.put_replaces or "dominio" in body:
            tenant.dominio = _domain(state, body.get("dominio"))
        if state.options.put_replaces or "external_id" in body:
            tenant.external_id = _external_id(body)
        if state.options.put_replaces:
            still_empty = [item["key"] for item in items if item["key"] in tenant.empty_keys]
            variables.clear(tenant)
            tenant.empty_keys = still_empty
        variables.store(tenant, items, with_overrides=True)
        save(db, tenant)
        return success(_listed(state, db, tenant))


def insert(state: SandboxState, db: Connection, nome: Any, external_id: str | None, dominio: Any) -> Tenant:
    cursor = db.execute("INSERT INTO tenants (nome) VALUES (?)", [_free_name(db, nome)])
    return Tenant(cursor.lastrowid or 0, nome, external_id, _domain(state, dominio), state.timestamp())


def load(db: Connection, tenant_id: int | None) -> Tenant:
    row = db.execute("SELECT record FROM tenants WHERE id = ? AND ours", [tenant_id]).fetchone()
    if row is None:
        raise Refusal("Tenant não encontrado")
    return Tenant(**json.loads(row["record"]))


def ours(db: Connection, limit: int = -1, offset: int = 0) -> list[Tenant]:
    rows = db.execute("SELECT record FROM tenants WHERE ours ORDER BY id LIMIT ? OFFSET ?", [limit, offset])
    return [Tenant(**json.loads(row["record"])) for row in rows]


def save(db: Connection, tenant: Tenant) -> None:
    db.execute(
        "UPDATE tenants SET nome = ?, external_id = ?, record = ? WHERE id = ?",
        [tenant.nome, tenant.external_id, json.dumps(vars(tenant)), tenant.id],
    )


def furnish(db: Connection, tenant: Tenant, template_id: int) -> None:
    """What a successful apply leaves behind."""
    tenant.template_id = template_id
    variables.add_missing(tenant, catalogue.TEMPLATES[template_id])
    if tenant.agent_id is None:
        tenant.agent_id = db.execute("INSERT INTO agents (nome) VALUES (?)", [f"Agente {tenant.nome}"]).lastrowid
        tenant.dedicated = True


def fail_interrupted_applies(state: SandboxState) -> None:
    """Nothing else would ever finish an apply that a restart cut short."""
    with state.transaction() as db:
        for row in db.execute("SELECT id FROM tenants WHERE json_extract(record, '$.status') = 'applying'").fetchall():
            tenant = load(db, row["id"])
            tenant.status, tenant.step = "failed", FAILING_STEP
            save(db, tenant)


def _begin_apply(db: Connection, tenant: Tenant) -> None:
    tenant.status, tenant.step = "applying", None
    tenant.applies += 1
    save(db, tenant)


def _finish_apply(state: SandboxState, request: Request, tenant: Tenant, template_id: int, **extras: bool) -> Reply:
    fails = (
        request.fault == "fail_apply"
        or template_id == catalogue.BROKEN_TEMPLATE
        or (template_id == catalogue.FLAKY_TEMPLATE and tenant.applies == 1)
    )
    state.sleep(state.options.apply_seconds)
    with state.transaction() as db:
        tenant = load(db, tenant.id)
        tenant.status, tenant.step = ("failed", FAILING_STEP) if fails else ("ready", None)
        if not fails:
            furnish(db, tenant, template_id)
        elif not state.options.variables_survive_failure:
            variables.clear(tenant)
        save(db, tenant)
        if fails and state.options.failed_apply_as_5xx:
            return failure(500, "Erro ao aplicar o template")
        return _outcome(state, db, tenant, **extras)


def _external_id(body: dict[str, Any]) -> str | None:
    return None if body.get("external_id") in (None, "") else str(body["external_id"])


def _free_name(db: Connection, nome: Any) -> str:
    if not isinstance(nome, str) or not nome.strip():
        raise Refusal("O campo nome é obrigatório")
    if db.execute("SELECT 1 FROM tenants WHERE nome = ?", [nome]).fetchone():
        raise Refusal("Nome do Tenant indisponível para uso, escolha outro.")
    return nome


def _domain(state: SandboxState, asked: Any) -> str:
    return state.options.main_domain or str(asked or catalogue.DEFAULT_DOMAIN)


def _agent_of(state: SandboxState, token: Any) -> int | None:
    if token is None:
        return None
    agent_id = state.owner("agent", str(token))
    if agent_id is None:
        raise Refusal("Token inválido!")
    return agent_id


def _refuse_two_templates(body: dict[str, Any]) -> None:
    if body.get("templateId") is not None and body.get("templateGroupId") is not None:
        raise Refusal("Envie templateId ou templateGroupId, não os dois.")


def _template_of(state: SandboxState, body: dict[str, Any]) -> int | None:
    if body.get("templateId") is not None:
        template_id = whole_number(body["templateId"])
        if template_id not in catalogue.TEMPLATES:
            raise Refusal("Template not found")
        return template_id
    if body.get("templateGroupId") is not None:
        template_id = catalogue.CURRENT_VERSIONS.get(whole_number(body["templateGroupId"]) or 0)
        if template_id is None:
            raise Refusal("Linha de Produto não encontrada ou sem versão vigente.")
        return template_id
    return state.options.default_template


def _shown(state: SandboxState, tenant: Tenant, tokens: bool) -> dict[str, Any]:
    options = state.options
    shown: dict[str, Any] = {key: getattr(tenant, key) for key in ("id", "nome", "external_id", "dominio")}
    if tokens:
        shown["token"] = state.token("tenant", tenant.id)
    if word := {"ready": options.done_status, "applying": options.applying_status}.get(tenant.status, tenant.status):
        shown["status"] = word
    shown["statusDetail"] = {"step": tenant.step} if tenant.step else None
    if options.reports_creation_time:
        shown["criado_em"] = tenant.criado_em
    return shown


def _agent(state: SandboxState, db: Connection, tenant: Tenant, tokens: bool) -> dict[str, Any] | None:
    row = db.execute("SELECT id, nome FROM agents WHERE id = ?", [tenant.agent_id]).fetchone()
    if row is None:
        return None
    agent = {"id": row["id"], "nome": row["nome"], "dedicado": tenant.dedicated}
    if tokens and (tenant.dedicated or state.options.echo_shared_token):
        agent["token"] = state.token("agent", row["id"])
    return agent


def _outcome(state: SandboxState, db: Connection, tenant: Tenant, tokens: bool = True, **more: bool) -> Reply:
    data = _shown(state, tenant, tokens)
    if state.options.omit_extras:
        return success(data)
    extras = {**more, "agent": _agent(state, db, tenant, tokens), "variaveisVazias": tenant.empty_keys}
    return success(data | extras) if state.options.extras_inside_data else success(data, **extras)


def _listed(state: SandboxState, db: Connection, tenant: Tenant) -> dict[str, Any]:
    tokens = state.options.list_tokens
    shown: dict[str, Any] = _shown(state, tenant, tokens) | {"agent": _agent(state, db, tenant, tokens)}
    if state.options.mask_listed_tokens:
        for holder in (shown, shown["agent"] or {}):
            if token := holder.get("token"):
                holder["token"] = f"{token[:4]}****{token[-4:]}"
    if state.options.list_variables:
        shown["development_variables"] = variables.listed(tenant, state.options)
    return shown
