"""Puts back the triggers that keep the index of file names current. SQLite drops them when it rebuilds a table."""

from typing import Any

from django.db import connection, transaction

ADD = "INSERT INTO file_trigrams (rowid, search_text) VALUES (new.id, new.search_text);"
REMOVE = "INSERT INTO file_trigrams (file_trigrams, rowid, search_text) VALUES ('delete', old.id, old.search_text);"
TRIGGERS = {
    "file_added": f"AFTER INSERT ON filesrepo_file BEGIN {ADD} END",
    "file_removed": f"AFTER DELETE ON filesrepo_file BEGIN {REMOVE} END",
    "file_renamed": "AFTER UPDATE OF search_text ON filesrepo_file "
    f"WHEN old.search_text != new.search_text BEGIN {REMOVE} {ADD} END",
}


def install(**kwargs: Any) -> None:
    if connection.vendor != "sqlite" or "file_trigrams" not in connection.introspection.table_names():
        return
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'")
        if missing := TRIGGERS.keys() - {name for (name,) in cursor.fetchall()}:
            for name in missing:
                cursor.execute(f"CREATE TRIGGER {name} {TRIGGERS[name]}")
            # The index has missed every change since they were dropped.
            cursor.execute("INSERT INTO file_trigrams (file_trigrams) VALUES ('rebuild')")
