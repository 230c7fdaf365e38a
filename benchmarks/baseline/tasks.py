import os

import requests
from celery import Celery
from django.apps import apps

app = Celery("baseline")
app.config_from_object("django.conf:settings", namespace="CELERY")


def post(path, token, body):
    headers = {"Authorization": f"Bearer {token}"}
    answer = requests.post(os.environ["HORUSBI_API_URL"] + path, json=body, headers=headers, timeout=180)
    answer.raise_for_status()
    return answer.json()["data"]


@app.task
def create(pk):
    tenant = apps.get_model("baseline.Tenant").objects.get(pk=pk)
    data = post("/tenants", os.environ["CLIENT_TOKEN"], {"nome": tenant.name, "external_id": tenant.external_id})
    tenant.token, tenant.state = data["token"], "provisioned"
    tenant.save()


@app.task
def upload(pk):
    row = apps.get_model("baseline.Upload").objects.get(pk=pk)
    slot = post("/tenant/files/presign", row.tenant.token, {"file_name": row.file.name})
    with row.file.open("rb") as stored:
        headers = {"Content-Type": "application/octet-stream"}
        requests.put(slot["uploadUrl"], data=stored.file, headers=headers, timeout=180).raise_for_status()
    post("/tenant/files/confirm", row.tenant.token, {"id": slot["id"]})
    row.file.delete()
