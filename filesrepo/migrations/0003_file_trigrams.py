"""A trigram index of file names. Each database has its own kind, so the model cannot declare it.

SQLite drops the triggers whenever a migration rebuilds the file table. That migration must make them again.
"""

from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

ADD = "INSERT INTO file_trigrams (rowid, search_text) VALUES (new.id, new.search_text);"
REMOVE = "INSERT INTO file_trigrams (file_trigrams, rowid, search_text) VALUES ('delete', old.id, old.search_text);"
CREATE = {
    "postgresql": [
        "CREATE EXTENSION IF NOT EXISTS pg_trgm",
        "CREATE INDEX file_trigrams ON filesrepo_file USING gin (search_text gin_trgm_ops)",
    ],
    "sqlite": [
        "CREATE VIRTUAL TABLE file_trigrams USING fts5"
        "(search_text, content=filesrepo_file, content_rowid=id, columnsize=0, tokenize='trigram case_sensitive 1')",
        "INSERT INTO file_trigrams (file_trigrams) VALUES ('rebuild')",
        f"CREATE TRIGGER file_added AFTER INSERT ON filesrepo_file BEGIN {ADD} END",
        f"CREATE TRIGGER file_removed AFTER DELETE ON filesrepo_file BEGIN {REMOVE} END",
        "CREATE TRIGGER file_renamed AFTER UPDATE OF search_text ON filesrepo_file "
        f"WHEN old.search_text != new.search_text BEGIN {REMOVE} {ADD} END",
    ],
}


def create(apps: object, editor: BaseDatabaseSchemaEditor) -> None:
    for statement in CREATE[editor.connection.vendor]:
        editor.execute(statement)


class Migration(migrations.Migration):
    dependencies = [("filesrepo", "0002_upload_parcel")]

    operations = [migrations.RunPython(create)]
