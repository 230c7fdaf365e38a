"""An index that finds rows by any part of their `search_text`: FTS5 on SQLite, pg_trgm on PostgreSQL."""

import re
from dataclasses import dataclass
from typing import Any

from django.db import connection, transaction
from django.db.models import Q, QuerySet

MAX_CANDIDATES = 1000
# The index cannot find anything shorter.
MIN_LENGTH = 3
PUNCTUATED_NUMBER = re.compile(r"(\d+[./-])*\d{3,}[./-]\d{3,}([./-]\d+)*")
# Each word that was typed, in all the forms in which it may be stored.
Words = list[set[str]]


def too_short(words: list[str]) -> bool:
    return all(len(word) < MIN_LENGTH for word in words)


def containing(words: Words) -> Q:
    """The rows that have every word, in any of its forms."""
    return Q(*(Q(*(("search_text__contains", form) for form in sorted(word)), _connector=Q.OR) for word in words))


def _digit_groups(words: Words) -> Words:
    """The long runs of digits in a number such as a CNPJ.

    Given the punctuation too, pg_trgm would also read every row that has a word starting with the same digit.
    """
    numbers = [form for word in words if len(word) == 1 for form in word if PUNCTUATED_NUMBER.fullmatch(form)]
    return [{group} for number in numbers for group in re.findall(r"\d{3,}", number)]


@dataclass(frozen=True)
class TrigramIndex:
    noun: str
    table: str

    @property
    def name(self) -> str:
        return f"{self.noun}_trigrams"

    def install(self, **kwargs: Any) -> None:
        """Make whatever is missing. Call it after every `migrate`: SQLite drops triggers when it rebuilds a table."""
        if self.table not in connection.introspection.table_names():
            return
        with transaction.atomic(), connection.cursor() as cursor:
            if connection.vendor == "postgresql":
                if self.name not in connection.introspection.get_constraints(cursor, self.table):
                    cursor.execute("CREATE EXTENSION IF NOT EXISTS pg_trgm")
                    cursor.execute(f"CREATE INDEX {self.name} ON {self.table} USING gin (search_text gin_trgm_ops)")
                return
            cursor.execute("SELECT name FROM sqlite_master")
            present = {name for (name,) in cursor.fetchall()}
            if missing := [sql for name, sql in self._sqlite_parts().items() if name not in present]:
                for statement in missing:
                    cursor.execute(statement)
                # The index has missed every change that was made without them.
                self.command("rebuild")

    def _sqlite_parts(self) -> dict[str, str]:
        name, table = self.name, self.table
        add = f"INSERT INTO {name} (rowid, search_text) VALUES (new.id, new.search_text);"
        remove = f"INSERT INTO {name} ({name}, rowid, search_text) VALUES ('delete', old.id, old.search_text);"
        triggers = {
            f"{self.noun}_added": f"AFTER INSERT ON {table} BEGIN {add} END",
            f"{self.noun}_removed": f"AFTER DELETE ON {table} BEGIN {remove} END",
            f"{self.noun}_renamed": f"AFTER UPDATE OF search_text ON {table} "
            f"WHEN old.search_text != new.search_text BEGIN {remove} {add} END",
        }
        options = f"content={table}, content_rowid=id, columnsize=0, tokenize='trigram case_sensitive 1'"
        return {
            name: f"CREATE VIRTUAL TABLE {name} USING fts5(search_text, {options})",
            **{trigger: f"CREATE TRIGGER {trigger} {body}" for trigger, body in triggers.items()},
        }

    def command(self, word: str) -> None:
        """Run one of FTS5's own commands, such as "optimize"."""
        with connection.cursor() as cursor:
            cursor.execute(f"INSERT INTO {self.name} ({self.name}) VALUES (%s)", [word])

    def candidates(self, rows: QuerySet[Any], words: Words, limit: int = MAX_CANDIDATES) -> list[int] | None:
        """Ids that include every match. None if there are so many that reading the newest rows finds a page sooner."""
        indexed = [word for word in words if min(map(len, word)) >= MIN_LENGTH]
        if indexed and connection.vendor == "sqlite":
            quoted = [" OR ".join('"{}"'.format(form.replace('"', '""')) for form in word) for word in indexed]
            query = " AND ".join(f"({forms})" for forms in quoted)
            with connection.cursor() as cursor:
                cursor.execute(f"SELECT rowid FROM {self.name}(%s) LIMIT %s", [query, limit])
                ids = [pk for (pk,) in cursor.fetchall()]
        elif (groups := _digit_groups(words)) and (found := self.candidates(rows, groups, limit)) is not None:
            # On PostgreSQL, a number's digits alone are the quicker search.
            return found
        else:
            # PostgreSQL uses its index unasked.
            ids = list(rows.filter(containing(words)).values_list("pk", flat=True)[:limit])
        return ids if len(ids) < limit else None
