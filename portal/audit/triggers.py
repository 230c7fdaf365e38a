"""Triggers by which the database itself refuses to change or remove an event.

They are put back after every `migrate`, since SQLite drops a table's triggers whenever a migration rebuilds it.
"""

from typing import Any

from django.db import connection

ERROR = "The audit trail is append-only."
INSTALL = {
    "sqlite": [
        f"CREATE TRIGGER IF NOT EXISTS audit_no_{verb} BEFORE {verb} ON audit_event "
        f"BEGIN SELECT RAISE(ABORT, '{ERROR}'); END"
        for verb in ("update", "delete")
    ],
    "postgresql": [
        "CREATE OR REPLACE FUNCTION audit_refuse() RETURNS trigger LANGUAGE plpgsql AS "
        f"$$ BEGIN RAISE integrity_constraint_violation USING MESSAGE = '{ERROR}'; END $$",
        "CREATE OR REPLACE TRIGGER audit_no_change BEFORE UPDATE OR DELETE ON audit_event "
        "FOR EACH ROW EXECUTE FUNCTION audit_refuse()",
        "CREATE OR REPLACE TRIGGER audit_no_truncate BEFORE TRUNCATE ON audit_event EXECUTE FUNCTION audit_refuse()",
    ],
}
ALLOW_FLUSH = {
    "sqlite": ["DROP TRIGGER IF EXISTS audit_no_delete"],
    "postgresql": ["DROP TRIGGER IF EXISTS audit_no_truncate ON audit_event"],
}


def _run(statements: dict[str, list[str]]) -> None:
    if "audit_event" in connection.introspection.table_names():
        with connection.cursor() as cursor:
            for statement in statements[connection.vendor]:
                cursor.execute(statement)


def install(**kwargs: Any) -> None:
    _run(INSTALL)


def allow_flush() -> None:
    _run(ALLOW_FLUSH)
