"""Uses the upgraded portal as its staff would, runs its jobs, and writes what it saw to `seen.json`."""

import json
import re
from pathlib import Path
from urllib.parse import urljoin, urlsplit

from bs4 import BeautifulSoup
from django.apps import apps
from django.contrib import admin
from django.contrib.auth.models import User
from django.db.models import JSONField
from django.test import Client
from django.urls import reverse
from django.utils import translation

from filesrepo.models import File, Upload
from onboarding.batches.models import Batch
from onboarding.models import Tenant
from onboarding.services import stages
from portal.audit.actions import ACTIONS
from portal.audit.models import Event
from portal.core.messages import render_message
from portal.jobs.models import Job
from tests.portal.accounts import signing
from tests.support.work import drain

written = json.loads(Path("written.json").read_text())


def new_browser():
    return Client(SERVER_NAME="localhost", raise_request_exception=False)


def sign_in(username, code=None):
    client = new_browser()
    signing.give_password(client, username)
    if code:
        signing.give_code(client, code)
    return client


def signed_in_as(client):
    return User.objects.filter(pk=client.session.get("_auth_user_id")).values_list("username", flat=True).first()


def main_of(url):
    return BeautifulSoup(browser.get(url, follow=True).text, "html.parser").main


def confirm(url):
    """Send the page's main form as it was served, if it offers one."""
    if form := main_of(url).select_one("form:has(button.primary)"):
        browser.post(url, {each["name"]: each.get("value", "") for each in form.select("input[type=hidden]")})


def broken_pages(language):
    """Open every row's page, and whatever it links to."""
    rows = [row for model in admin.site._registry for row in model.objects.only("pk")]
    waiting = {reverse(f"admin:{row._meta.app_label}_{row._meta.model_name}_change", args=[row.pk]) for row in rows}
    waiting |= {"/admin/", *written["drafts"].values()}
    statuses = {}
    while waiting:
        url = waiting.pop()
        answer = browser.get(url, follow=True, headers={"Accept-Language": language})
        statuses[url] = answer.status_code
        links = [] if answer.streaming else re.findall(r'<a [^>]*href="(/[^"]*)"', answer.text)
        # Every visit to a page that starts a draft would lead to a new one.
        paths = {urlsplit(urljoin(url, link)).path for link in links if not re.search(r"\w{8}-\w{4}-", link)}
        waiting |= paths - statuses.keys()
    assert len(statuses) > len(rows) > 100
    return {url: status for url, status in statuses.items() if status != 200}


def sentences(stored):
    """Every stored message in a JSON value, with its values left out."""
    if isinstance(stored, dict) and stored.keys() >= {"text", "values"}:
        yield stored | {"values": dict.fromkeys(stored["values"], "")}
    if isinstance(stored, dict | list):
        for part in stored.values() if isinstance(stored, dict) else stored:
            yield from sentences(part)


def history_in_portuguese():
    columns = [(model, f.name) for model in apps.get_models() for f in model._meta.fields if isinstance(f, JSONField)]
    stored = [value for model, name in columns for value in model.objects.values_list(name, flat=True)]
    english = {render_message(message): message for message in sentences(stored)}
    with translation.override("pt-br"):
        return {text: render_message(message) for text, message in english.items()}


def secret(url):
    return browser.post(url).json()["secret"]


def listed(model, url):
    """The names of the rows that a page links to."""
    links = {urlsplit(link["href"]).path for link in main_of(url).select("a[href]")}
    return [row.name for row in model.objects.all() if row.get_absolute_url() in links]


def filled_in(tenant):
    """What the migrations worked out for a tenant of the first release."""
    return {
        "dates": {stage: at.timestamp() for stage, at in stages.dates(tenant).items() if at},
        "finished": stages.is_finished(tenant),
        "cnpj": tenant.cnpj,
        "applied": tenant.applied_template,
        "owner": tenant.owner and tenant.owner.username,
    }


browser = sign_in("ana", signing.code(written["totp_key"], periods_ahead=1))
returning = new_browser()
returning.cookies["sessionid"] = written["session"]
finished = Tenant.objects.get(external_id="finished")
seen = {
    "signed_in": {
        "with the app": signed_in_as(browser),
        "with a recovery code": signed_in_as(sign_in("ana", written["recovery_code"])),
        "with the password alone": signed_in_as(sign_in("ana")),
        **{name: signed_in_as(sign_in(name)) for name in ("Carla", "carla", "BRUNO")},
    },
    "old_session_works": signing.is_in(returning),
    "importer_sees_batches": sign_in("bruno").get("/admin/batches/batch/").status_code,
    "history": history_in_portuguese(),
    "unnamed_actions": sorted(set(Event.objects.values_list("action", flat=True)) - ACTIONS.keys()),
    "tenant_token": secret(reverse("onboarding:reveal_tenant_token", args=[finished.pk])),
    "agent_token": secret(reverse("onboarding:reveal_agent_token", args=[finished.pk])),
    "link": secret(reverse("filesrepo:reveal_link", args=[written["link"]["pk"]])),
    "found": [
        listed(Tenant, "/admin/onboarding/tenant/?q=sao joao"),
        listed(File, "/admin/filesrepo/file/?q=relatorio marco"),
        listed(Tenant, "/admin/search/?q=11.222.333/0001-81"),
    ],
    "found_by_platform_id": listed(Tenant, f"/admin/search/?q={Tenant.objects.get(name='load').platform_id}"),
    "filled_in": {tenant.external_id: filled_in(tenant) for tenant in Tenant.objects.all()},
    "broken_pages": {language: broken_pages(language) for language in ("en", "pt-br")},
}

drain()
confirm(written["drafts"]["order"])
confirm(written["drafts"]["sheet"])
browser.post(reverse("filesrepo:retry", args=[written["failed_upload"]]))
half, tus = reverse("filesrepo:tus_upload", args=[written["half_received"]]), {"Tus-Resumable": "1.0.0"}
offset = browser.head(half, headers=tus)["Upload-Offset"]
rest = b"new half.csv"[int(offset) :]
browser.patch(half, rest, "application/offset+octet-stream", headers=tus | {"Upload-Offset": offset})
drain()

jobs = Job.objects.filter(pk__in=written["unfinished_jobs"])
seen |= {
    "resumed_at": int(offset),
    "failed_jobs": {
        f"{job.kind} {job.subject_name}": render_message(job.error) for job in jobs.exclude(state="succeeded")
    },
    "kept_secrets": list(Job.objects.filter(secret__isnull=False).values_list("kind", flat=True)),
    "tenants": dict(Tenant.objects.values_list("external_id", "state")),
    "variables_read": dict(Tenant.objects.get(external_id="read").variables.values_list("key", "value")),
    "batches": list(Batch.objects.order_by("pk").values_list("state", flat=True)),
    "applied": dict(Tenant.objects.values_list("external_id", "applied_template")),
    "uploads": dict(Upload.objects.values_list("name", "state")),
    "files": sorted(File.objects.values_list("name", flat=True)),
    "pages": {tenant.external_id: main_of(tenant.get_absolute_url()).text for tenant in Tenant.objects.all()},
    "paused": listed(Batch, "/admin/?owner=me"),
    "worklist": listed(Tenant, "/admin/"),
}
Path("seen.json").write_text(json.dumps(seen))
