"""Fills the product's or the baseline's database with the same made-up rows. Runs in their shell.

A first block goes through the models; SQL then copies it, since millions of rows would take the ORM too long.
"""

import contextlib
import random
from datetime import timedelta

from django.apps import apps
from django.contrib.auth.models import User
from django.core.management.color import no_style
from django.db import connection, transaction
from django.utils import timezone

BLOCK = 1000
FILES_PER_TENANT = 20
WORDS = "relatório vendas estoque balanço notas clientes produção logística comissões orçamento".split()  # noqa: SIM905
TRADES = "Padaria Mercado Farmácia Transportes Construtora Clínica Auto-Peças Distribuidora Hotel Têxtil Agro".split()  # noqa: SIM905
PLACES = "São_João Aurora Horizonte Boa_Vista Ipê Paraná Litoral Central União Três_Rios Serra Norte Sol".split()  # noqa: SIM905
TAGS = ["varejo", "indústria", "prioridade", "sul", "nordeste", "revenda", "piloto"]
ROLES = ["comercial", "suporte", "financeiro", "implantação", "diretoria", "compras"]
STATES = [("provisioned", "")] * 14 + [("provisioned", need) for need in ("agent", "load", "variables")]
STATES += [("refused", "decision"), ("incomplete", "incomplete"), ("creating", "running")]
NEEDS = {"agent": " install_agent ", "load": " first_load ", "variables": " variables_empty first_load "}
NEEDS |= {"decision": " refused ", "incomplete": " incomplete "}
# Each tenant's own ids, as SQL. `pages` searches for those of tenant 5005.
OWN_IDS = {
    "external_id": "'crm-' || id",
    "platform_id": "'' || id",
    "cnpj": "(10000000 + id * 829348951 % 89999999) || '0001' || (10 + id % 90)",
}


def _files():
    draw, now = random.Random(1), timezone.now()
    for number in range(BLOCK * FILES_PER_TENANT):
        origin = draw.choices(["api", "hec", "etl", "dw"], [4, 3, 2, 1])[0]
        name = f"{draw.choice(WORDS)}-{draw.choice(WORDS)}-{draw.randrange(10**6):06}.parquet".capitalize()
        facts = {"name": name, "size": draw.randrange(10**8), "origin": origin, "public": origin == "dw"}
        when = now - timedelta(seconds=draw.randrange(365 * 86400))
        yield facts | {"tenant_id": number % BLOCK + 1, "uploader": "API", "created_at": when}


def _create(model, rows):
    return model.objects.bulk_create((model(**facts) for facts in rows), 2000)


def _customers(app, **template_facts):
    """Stores the owners, templates, agents and tags, and yields the facts that both kinds of tenant have."""
    draw, now = random.Random(2), timezone.now()
    owners = _create(User, ({"username": role, "email": f"{role}@example.com", "is_staff": True} for role in ROLES))
    _create(app.get_model("Tag"), ({"id": n, "name": tag, "search_text": tag} for n, tag in enumerate(TAGS, 1)))
    templates = [app.get_model("Template").objects.create(name=name, **template_facts) for name in TRADES[:4]]
    agents = []
    for n in range(1, BLOCK + 1):
        state, attention = STATES[n % len(STATES)]
        times = [now - timedelta(days=draw.uniform(20, 330))]
        times += [times[0] + timedelta(days=days) for days in sorted(draw.uniform(0, 20) for _ in range(5))]
        reached = {"": 6, "load": 4, "variables": 4, "agent": 3}.get(attention, 1)
        requested, credentials, provisioned, installed, load, data = times[:reached] + [None] * (6 - reached)
        name = f"{draw.choice(TRADES)} {draw.choice(PLACES).replace('_', ' ')} {n}"
        agents.append({"id": n, "name": name, "dedicated": True, "installed_at": installed})
        yield {
            **{"id": n, "name": name, "external_id": n, "state": state, "need_codes": NEEDS.get(attention, "")},
            **{"owner": draw.choice(owners), "template": draw.choice(templates), "agent_id": n},
            **{"requested_at": requested, "credentials_at": credentials, "provisioned_at": provisioned},
            **{"first_load_at": load, "data_confirmed_at": data, "due": times[0].date() + timedelta(days=45)},
        }
    _create(app.get_model("Agent"), agents)


def _records(app, tenant, blocks, **changes):
    """Gives each of the first tenants two tags, two contacts, two notes and five variables, and copies it all."""
    ids, key = range(1, BLOCK + 1), f"{tenant._meta.model_name}_id"
    rows = {
        tenant.tags.through: [{key: n, "tag_id": (n + step) % len(TAGS) + 1} for n in ids for step in (0, 3)],
        app.get_model("Contact"): [{key: n, **contact} for n in ids for contact in _contacts(n)],
        app.get_model("Note"): [{key: n, "text": f"Aguardando o {role}."} for n in ids for role in ROLES[:2]],
        app.get_model("Variable"): [
            {key: n, "key": f"DB_{name}", "value": None if name == "PASSWORD" else name, "secret": name == "PASSWORD"}
            for n in ids
            for name in ("HOST", "PORT", "NAME", "USER", "PASSWORD")
        ],
    }
    _copy(app.get_model("Agent"), blocks, id=_next("id"))
    unique = {"id": _next("id"), "agent_id": _next("agent_id"), "external_id": "external_id || '-{n}'"}
    _copy(tenant, blocks, **unique, **changes)
    _run(f"UPDATE {tenant._meta.db_table} SET {', '.join(map(' = '.join, OWN_IDS.items()))}")
    for model, facts in rows.items():
        _create(model, facts)
        _copy(model, blocks, **{key: _next(key)})


def _contacts(n):
    for role in (ROLES[n % 3], ROLES[3 + n % 3]):
        yield {"name": role, "email": f"{role[:5]}@cliente{n}.example", "phone": f"11 9{n * 7919 + len(role):08}"}


def _run(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.description and cursor.fetchall()


def _copy(model, blocks, **changes):
    """`changes` are SQL expressions, in which {n} is the number of the copy."""
    quote, table, pk = connection.ops.quote_name, model._meta.db_table, model._meta.pk.column
    columns = [field.column for field in model._meta.concrete_fields if field.column != "id" or "id" in changes]
    first_block = f"{pk} <= {model.objects.latest('pk').pk}"
    for n in range(1, blocks):
        values = [changes[column].format(n=n) if column in changes else quote(column) for column in columns]
        _run(
            f"INSERT INTO {table} ({', '.join(map(quote, columns))}) "
            f"SELECT {', '.join(values)} FROM {table} WHERE {first_block} ORDER BY {pk}"
        )


def _next(column):
    return f"{column} + {{n}} * {BLOCK}"


@contextlib.contextmanager
def _filling():
    """Builds the indexes afterwards, which is several times quicker than keeping them up row by row."""
    if connection.vendor == "sqlite":
        _run("PRAGMA cache_size = -500000")
        found = _run("SELECT type, name, sql FROM sqlite_master WHERE type IN ('index', 'trigger') AND sql NOT NULL")
    else:
        _run("SET maintenance_work_mem = '512MB'")
        found = _run("SELECT 'index', indexname, indexdef FROM pg_indexes WHERE schemaname = 'public'")
    found = [(kind, name, sql) for kind, name, sql in found if "UNIQUE" not in sql]
    # Outside the transaction, whose locks could deadlock with the running worker.
    for kind, name, _sql in found:
        _run(f'DROP {kind} "{name}"')
    with connection.constraint_checks_disabled(), transaction.atomic():
        yield
    for _kind, _name, sql in found:
        _run(sql)
    if connection.vendor == "sqlite":
        for (name,) in _run("SELECT name FROM sqlite_master WHERE sql LIKE '%USING fts5(%'"):
            _run(f"INSERT INTO {name} ({name}) VALUES ('rebuild')")
    # What autovacuum, or the next writer, would soon do by itself.
    _run("PRAGMA wal_checkpoint(TRUNCATE)" if connection.vendor == "sqlite" else "VACUUM ANALYZE")


@_filling()
def baseline(tenants):
    tenant, file = apps.get_model("baseline.Tenant"), apps.get_model("baseline.File")
    _create(tenant, ({"id": n + 1, "name": f"Cliente {n}", "external_id": n} for n in range(tenants)))
    _create(file, _files())
    _copy(file, tenants // BLOCK, tenant_id=_next("tenant_id"))


@_filling()
def baseline_api(tenants):
    app = apps.get_app_config("rest")
    _create(app.get_model("Tenant"), list(_customers(app)))
    _records(app, app.get_model("Tenant"), tenants // BLOCK)


@_filling()
def product(tenants):
    from onboarding.models import Tenant
    from onboarding.services.similarity import similarity_key
    from onboarding.services.tenant_search import record_search_text, search_text

    app, blocks = apps.get_app_config("onboarding"), tenants // BLOCK
    rows = [Tenant(**facts, token="x") for facts in _customers(app, platform_template="13")]
    for row in rows:
        tags = [TAGS[(row.pk + step) % len(TAGS)] for step in (0, 3)]
        row.record_search_text = record_search_text(tags, [each.values() for each in _contacts(row.pk)])
        row.search_text = search_text(
            Tenant(name=row.name, external_id="<id>", record_search_text=row.record_search_text)
        )
        row.attention, row.attention_since = STATES[row.pk % len(STATES)][1], row.requested_at
        row.similarity_key, row.token_fingerprint = similarity_key(row.name, None), row.pk
        row.applied_template, row.first_sent_at = f"id:{row.template_id}", row.requested_at
    Tenant.objects.bulk_create(rows)
    _records(app, Tenant, blocks, token_fingerprint="token_fingerprint || '-{n}'")
    ids = "external_id || ' crm' || id || ' ' || platform_id || ' ' || cnpj"
    _run(f"UPDATE onboarding_tenant SET search_text = replace(search_text, '<id>', {ids})")
    _files_and_events(rows, blocks)
    _history(rows, blocks)
    for statement in connection.ops.sequence_reset_sql(no_style(), app.get_models()):
        _run(statement)


def _files_and_events(tenants, blocks):
    from filesrepo.models import File, Link, TenantFileStats
    from portal.audit.actions import ACTIONS
    from portal.audit.models import Event
    from portal.core.text import fold

    now, url = timezone.now(), "https://storage.example/f/00000000-0000-0000-0000-000000000000/"
    files = [
        File(platform_id=f"{n:036}", url=url + facts["name"], search_text=fold(facts["name"]), **facts)
        for n, facts in enumerate(_files())
    ]
    for file in files:
        file.modified_at = file.created_at
    File.objects.bulk_create(files, 2000)
    fresh = {"refreshed_at": now, "tried_at": now, "file_count": FILES_PER_TENANT, "public_count": 2, "size": 10**9}
    _create(TenantFileStats, ({"tenant": row, **fresh} for row in tenants))
    link = {"url": url, "issued_by": "admin", "expires_at": now + timedelta(days=1)}
    _create(Link, ({"file": file, "tenant_id": file.tenant_id, **link} for file in files[:200]))
    actions, by = sorted(ACTIONS), {"user": User.objects.get(username="admin"), "who": "admin", "via": "browser"}
    about = [{"tenant_id": f.tenant_id, "tenant_name": tenants[f.tenant_id - 1].name, "target": f.name} for f in files]
    _create(Event, (facts | by | {"action": actions[n % len(actions)]} for n, facts in enumerate(about)))
    for model in (File, TenantFileStats, Link, Event):
        _copy(model, blocks, tenant_id=_next("tenant_id"))


def _history(tenants, blocks):
    """For each tenant: the job that made it, three webhook deliveries, a rollout's row and, for half, a set-up link."""
    from onboarding.batches.models import Batch, Row
    from portal.api.webhooks.models import Delivery, Endpoint
    from portal.customer.models import SetupLink
    from portal.jobs import restore_guard
    from portal.jobs.models import Job

    now, admin = timezone.now(), User.objects.get(username="admin")
    done = {"kind": "create", "queue": "tenants", "state": "succeeded", "subject_type": "onboarding.tenant"}
    _create(Job, (done | {"subject_id": row.pk, "group": row.pk, "finished_at": row.requested_at} for row in tenants))
    _copy(Job, blocks, subject_id=_next("subject_id"), group=_next('"group"'))
    Job.objects.create(kind="refresh_all_files", state="succeeded", finished_at=now)

    sent = {"endpoint": Endpoint.objects.create(name="CRM", enabled=False), "state": "delivered"}
    sent["body"] = '{"type": "tenant.state_changed", "data": {"tenant": {"name": "Loja", "state": "provisioned"}}}'
    _create(Delivery, (sent | {"tenant_id": row.pk, "event_type": "tenant.state_changed"} for row in tenants * 3))
    link = {"generation": 0, "maker": admin, "made_by": "admin", "asks_values": True, "stamp": restore_guard.stamp()}
    links = [{"tenant": row, "expires_at": row.requested_at + timedelta(days=30), **link} for row in tenants[::2]]
    _create(SetupLink, links)
    new_key = "gen_random_uuid()" if connection.vendor == "postgresql" else "lower(hex(randomblob(16)))"
    _copy(SetupLink, blocks, tenant_id=_next("tenant_id"), key=new_key)
    batch = {"name": "rollout", "size": BLOCK, "owner": admin, "state": "finished", "finished_at": now}
    first, *_others = _create(Batch, [batch | {"action": "load"}] * blocks)
    _create(Row, ({"batch": first, "number": r.pk, "tenant": r, "name": r.name, "stage": "done"} for r in tenants))
    _copy(Row, blocks, batch_id="batch_id + {n}", tenant_id=_next("tenant_id"))
    _copy(Delivery, blocks, tenant_id=_next("tenant_id"))
