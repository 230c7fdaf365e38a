"""Give existing tenants their list of needs, by the rules of `onboarding.services.needs` as they stood at this migration."""

from typing import Any

from django.db import migrations
from django.db.models import Max
from django.utils import timezone

# Kind of job -> the need that its failure is.
FAILURES = {
    "discard": "discard_failed",
    "apply": "apply_failed",
    "change_variables": "variables_change_failed",
    "read_variables": "variables_read_failed",
}
LOAD_FAILURES = {"offline": "agent_offline", "failed": "load_failed", "unknown": "load_unknown"}


def needs_of(tenant: Any) -> list[tuple[str, str]]:
    """Pairs of a need and its section, in order."""
    state, agent = tenant.state, tenant.agent
    in_use, ours = state in ("provisioned", "adopted"), state == "provisioned"
    to_install = ours and agent and agent.dedicated and not agent.installed_at
    no_agent = ours and not agent and not tenant.platform_agent_id
    empties = ours and not (tenant.empties_accepted or tenant.variables_unconfirmed)
    required = empties and tenant.missing_required
    blocked = to_install or required or no_agent or tenant.variables_unconfirmed or not tenant.token_fingerprint
    rules = [
        (state, "decision", state in ("refused", "conflict", "stalled")),
        *((need, "failed", kind in tenant.failures) for kind, need in FAILURES.items()),
        (LOAD_FAILURES.get(tenant.load, ""), "failed", in_use and tenant.load in LOAD_FAILURES),
        ("incomplete", "incomplete", state == "incomplete"),
        ("no_agent", "incomplete", no_agent),
        ("no_token", "token", (in_use or state == "incomplete") and not tenant.token_fingerprint),
        ("no_agent_token", "token", to_install and not agent.token_fingerprint),
        ("variables_unconfirmed", "variables", in_use and tenant.variables_unconfirmed),
        ("variables_required", "variables", required),
        ("install_agent", "agent", to_install),
        ("variables_empty", "variables", empties and set(tenant.empty_variables or []) - set(tenant.missing_required)),
        ("first_load", "load", ours and tenant.load == "none" and not blocked),
    ]
    return [(need, section) for need, section, applies in rules if applies]


def fill(apps: Any, schema_editor: Any) -> None:
    tenants, jobs = apps.get_model("onboarding.Tenant").objects, apps.get_model("jobs.Job").objects
    # They were finished without this step, and stay so.
    tenants.filter(load="requested").update(data_confirmed=True)
    own_jobs = jobs.filter(subject_type="onboarding.tenant", queue__in=["tenants", "batches"])
    reads = own_jobs.filter(kind__in=["read_variables", "change_variables"], state="succeeded")
    for tenant_id, read_at in reads.values_list("subject_id").annotate(Max("finished_at")):
        tenants.filter(pk=tenant_id).update(variables_read_at=read_at)
    latest = own_jobs.values("subject_id").annotate(latest=Max("pk")).values("latest")
    failed = jobs.filter(pk__in=latest, state="failed", kind__in=FAILURES).values_list("subject_id", "kind", "error")
    failures = {tenant_id: (kind, error) for tenant_id, kind, error in failed}

    settled = tenants.exclude(state__in=["waiting", "queued", "creating", "discarded"])
    for tenant in settled.select_related("agent").defer("token", "found", "agent__token"):
        kind, error = failures.get(tenant.pk, (None, None))
        if error and error != tenant.problem:
            tenant.failures = {kind: error}
        if needs := needs_of(tenant):
            tenant.need_codes = f" {' '.join(need for need, _section in needs)} "
            tenant.attention = "running" if tenant.load == "queued" else needs[0][1]
            tenant.attention_since = tenant.attention_since or timezone.now()
            tenant.save(update_fields=["failures", "need_codes", "attention", "attention_since"])


class Migration(migrations.Migration):
    dependencies = [("onboarding", "0002_needs"), ("jobs", "0001_initial")]

    operations = [migrations.RunPython(fill, migrations.RunPython.noop)]
