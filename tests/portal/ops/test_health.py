"""/healthz when the database or the spool can take nothing more."""

import shutil

import pytest
from django.db import connection

from portal.dashboard import health

READ_ONLY = {
    "sqlite": ("PRAGMA query_only = on", "PRAGMA query_only = off"),
    "postgresql": ("SET default_transaction_read_only = on", "RESET default_transaction_read_only"),
}


@pytest.mark.database
def test_a_database_that_answers_reads_and_takes_no_writes_is_not_ok(transactional_db):
    refuse, allow = READ_ONLY[connection.vendor]
    with connection.cursor() as cursor:
        cursor.execute(refuse)
        refusing = health.parts()["database"]
        cursor.execute(allow)

    assert (refusing, health.parts()["database"]) == ("takes no writes", "ok")


@pytest.mark.parametrize(("free", "database"), [(1 << 20, "its disk is full"), (100 << 20, "ok")])
def test_a_full_disk_is_named(db, client, monkeypatch, free, database):
    usage = shutil.disk_usage(".")._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)

    answer = client.get("/healthz")

    assert answer.status_code == 503
    assert (answer.json()["database"], answer.json()["spool"]) == (database, "its disk is full")


def test_a_spool_that_cannot_be_written_is_named(db, client, settings, tmp_path):
    settings.SPOOL_DIR = tmp_path / "a file"
    settings.SPOOL_DIR.touch()

    assert client.get("/healthz").json()["spool"] == "takes no writes"
