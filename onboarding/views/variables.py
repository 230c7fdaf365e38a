"""The variable editor of a tenant that exists. It opens on a fresh read from the platform."""

from uuid import UUID

from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _

from onboarding import variables
from onboarding.forms.rows import Row, Rows
from onboarding.models import Tenant
from onboarding.orders import Value
from onboarding.rules import Problem, check_values
from portal.audit.trail import Actor
from portal.core.phrases import Refused, phrase, say
from portal.jobs.models import Job
from portal.ui.pages import button, page, reporting
from portal.vault import drafts
from portal.vault.models import Draft


@button("onboarding.change_variables")
def read(request: HttpRequest, pk: int) -> HttpResponse:
    tenant = get_object_or_404(Tenant, pk=pk)
    with reporting(request):
        job = variables.request_read(tenant, Actor.of(request))
        return redirect("onboarding:variables", pk, drafts.start(request, f"variables:{pk}", job=job.pk).pk)
    return redirect(tenant)


@page("onboarding.change_variables")
def edit(request: HttpRequest, pk: int, draft_id: UUID) -> HttpResponse:
    tenant = get_object_or_404(Tenant, pk=pk)
    with reporting(request), transaction.atomic():
        draft = drafts.fetch(request, f"variables:{pk}", draft_id, lock=True)
        if not draft.content.get("sent"):
            return _edit(request, tenant, draft)
    return redirect(tenant)


def _edit(request: HttpRequest, tenant: Tenant, draft: Draft) -> HttpResponse:
    context = {"title": _("Change the variables"), "tenant": tenant}
    expected = list(tenant.template.variables.all()) if tenant.template else []
    if "rows" not in draft.content:
        job = Job.objects.get(pk=draft.content["job"])
        if job.active:
            return render(request, "onboarding/variables.html", context | {"reading": job})
        if job.error:
            raise Refused("%(why)s", why=say(job.error))
        drafts.update(draft, **_first_rows(tenant, {v.key for v in expected if v.secret}))
        # The waiting page reloads only its live part, so send it to the whole form.
        return redirect(request.path)

    rows = Rows(draft.content["rows"])
    if request.method == "POST":
        rows.take(request.POST, expected)
        drafts.update(draft, rows=rows.stored())
    if request.POST.get("action") == "submit":
        values = rows.values()
        rows.validate([*check_values(values, expected), *_check_per_agent(values)])
        if rows.valid:
            try:
                _send(request, tenant, values, [Value(**value) for value in draft.content["read"]])
            except Refused as reason:
                rows.errors.append(str(reason))
            else:
                draft.content = {"sent": True}
                draft.save()
                return redirect(tenant)
    rows.mark_required(expected)
    return render(request, "onboarding/variables.html", context | {"rows": rows, "failed": not rows.valid})


def _first_rows(tenant: Tenant, secret_keys: set[str]) -> dict[str, object]:
    rows = Rows()
    rows.rows = [Row.of(variable, fixed=True) for variable in tenant.variables.all()]
    # Unconfirmed values may be missing on the platform, so they count as changes.
    read = [] if tenant.variables_unconfirmed else [vars(value) for value in rows.values()]
    for row in rows.rows:
        row.secret |= row.key in secret_keys and row.value == ""
    return {"rows": rows.stored(), "read": read}


def _check_per_agent(values: list[Value]) -> list[Problem]:
    own = {value.key: value for value in values if not value.agent}
    message = _("A per-agent value needs a row for all agents with the same key, and the same “Secret” tick.")
    strays = [v for v in values if v.agent and (v.key not in own or own[v.key].secret != v.secret)]
    return [Problem("variables", phrase(message), value.key) for value in strays]


def _send(request: HttpRequest, tenant: Tenant, values: list[Value], read: list[Value]) -> None:
    """Only what changed is passed on, so that an edit made in HEC meanwhile survives."""
    slots = {(value.key, value.agent) for value in values}
    removed = [(value.key, value.agent) for value in read if (value.key, value.agent) not in slots]
    # A secret left empty stays an ordinary empty variable; as a secret it could never be seen to be empty.
    empty = {(value.key, value.agent) for value in read if value.value == ""}
    changed = [v for v in values if v not in read and (v.value or (v.key, v.agent) not in empty)]
    if not (changed or removed):
        raise Refused(_("Nothing has changed, so there is nothing to send."))
    variables.request_change(tenant, changed, removed, Actor.of(request))
