"""Fills the product's or the baseline's database with the same made-up rows. Runs in their shell.

A first block goes through the models; SQL then copies it, since millions of rows would take the ORM too long.
"""

import random
from datetime import timedelta

from django.apps import apps
from django.db import connection, transaction
from django.utils import timezone

BLOCK = 1000
FILES_PER_TENANT = 20
WORDS = "relatório vendas estoque balanço notas clientes produção logística comissões orçamento".split()  # noqa: SIM905
STATES = [("provisioned", "")] * 14 + [("provisioned", need) for need in ("agent", "load", "variables")]
STATES += [("refused", "decision"), ("incomplete", "incomplete"), ("creating", "running")]
NEEDS = {"agent": " install_agent ", "load": " first_load ", "variables": " variables_empty first_load "}
NEEDS |= {"decision": " refused ", "incomplete": " incomplete "}


def _files():
    draw, now = random.Random(1), timezone.now()
    for number in range(BLOCK * FILES_PER_TENANT):
        origin = draw.choices(["api", "hec", "etl", "dw"], [4, 3, 2, 1])[0]
        name = f"{draw.choice(WORDS)}-{draw.choice(WORDS)}-{draw.randrange(10**6):06}.parquet".capitalize()
        facts = {"name": name, "size": draw.randrange(10**8), "origin": origin, "public": origin == "dw"}
        when = now - timedelta(seconds=draw.randrange(365 * 86400))
        yield facts | {"tenant_id": number % BLOCK + 1, "uploader": "API", "created_at": when}


def _copy(model, blocks, **changes):
    """`changes` are SQL expressions, in which {n} is the number of the copy."""
    quote, table = connection.ops.quote_name, model._meta.db_table
    columns = [field.column for field in model._meta.concrete_fields if field.column != "id" or "id" in changes]
    first_block = f"{model._meta.pk.column} <= {model.objects.count()}"
    for n in range(1, blocks):
        values = [changes[column].format(n=n) if column in changes else quote(column) for column in columns]
        connection.cursor().execute(
            f"INSERT INTO {table} ({', '.join(map(quote, columns))}) "
            f"SELECT {', '.join(values)} FROM {table} WHERE {first_block} ORDER BY {model._meta.pk.column}"
        )


NEXT_TENANT = f"tenant_id + {{n}} * {BLOCK}"


@transaction.atomic
def baseline(tenants):
    tenant, file = apps.get_model("baseline.Tenant"), apps.get_model("baseline.File")
    tenant.objects.bulk_create(tenant(id=n + 1, name=f"Cliente {n}", external_id=n) for n in range(tenants))
    file.objects.bulk_create((file(**facts) for facts in _files()), 2000)
    _copy(file, tenants // BLOCK, tenant_id=NEXT_TENANT)


@transaction.atomic
def product(tenants):
    from filesrepo.models import File, Link, TenantFileStats
    from onboarding.models import Tenant
    from portal.audit.actions import ACTIONS
    from portal.audit.models import Event
    from portal.core.text import fold
    from portal.jobs.models import Job

    now, blocks, owner = timezone.now(), tenants // BLOCK, apps.get_model("auth.User").objects.get()
    times = {"attention_since": now, "provisioned_at": now, "first_sent_at": now - timedelta(seconds=40)}
    rows = []
    for n in range(BLOCK):
        name, (state, attention) = f"{WORDS[n % 10].capitalize()} São João {n}", STATES[n % len(STATES)]
        facts = {"external_id": n, "state": state, "attention": attention, "search_text": fold(name), "owner": owner}
        facts["need_codes"] = NEEDS.get(attention, "")
        rows.append(Tenant(id=n + 1, name=name, token="x", token_fingerprint=n, **facts, **times))
    Tenant.objects.bulk_create(rows)
    unique = {column: f"{column} || '-{{n}}'" for column in ("external_id", "token_fingerprint")}
    _copy(Tenant, blocks, id=f"id + {{n}} * {BLOCK}", **unique)

    url = "https://storage.example/f/00000000-0000-0000-0000-000000000000/"
    files = [
        File(platform_id=f"{n:036}", url=url + facts["name"], search_text=fold(facts["name"]), **facts)
        for n, facts in enumerate(_files())
    ]
    for file in files:
        file.modified_at = file.created_at
    File.objects.bulk_create(files, 2000)
    fresh = {"refreshed_at": now, "tried_at": now, "file_count": FILES_PER_TENANT, "public_count": 2, "size": 10**9}
    TenantFileStats.objects.bulk_create(TenantFileStats(tenant=row, **fresh) for row in rows)
    link = {"url": url, "issued_by": "admin", "expires_at": now + timedelta(days=1)}
    Link.objects.bulk_create(Link(file=file, tenant_id=file.tenant_id, **link) for file in files[:200])
    actions = sorted(ACTIONS)
    about = [{"tenant_id": f.tenant_id, "tenant_name": rows[f.tenant_id - 1].name, "target": f.name} for f in files]
    Event.objects.bulk_create(
        (
            Event(user=owner, who="admin", via="browser", action=actions[n % len(actions)], **facts)
            for n, facts in enumerate(about)
        ),
        2000,
    )
    for model in (File, TenantFileStats, Link, Event):
        _copy(model, blocks, tenant_id=NEXT_TENANT)
    # Or opening the file list would start refreshing these made-up tenants.
    Job.objects.create(kind="refresh_all_files", state="succeeded", finished_at=now + timedelta(days=1))


def settle():
    """What PostgreSQL's autovacuum would soon do by itself."""
    if connection.vendor == "postgresql":
        connection.cursor().execute("VACUUM ANALYZE")
