from importlib import import_module
from typing import Any

import django.utils.timezone
from django.conf import settings
from django.db import migrations, models
from django.db.models import OuterRef, Subquery
from django.db.models.functions import Coalesce

import portal.crypto.fields


def date_contents(apps: Any, editor: Any) -> None:
    files, uploads = (apps.get_model("filesrepo", name).objects for name in ("File", "Upload"))
    replacements = uploads.filter(state="done").exclude(replaces="")
    latest = replacements.filter(file=OuterRef("pk")).order_by("-ended_at").values("ended_at")[:1]
    files.filter(pk__in=replacements.values("file")).update(replaced_at=Subquery(latest))
    files.update(modified_at=Coalesce("replaced_at", "created_at"))
    if editor.connection.vendor == "postgresql":
        # No index can be made while checks are pending.
        editor.execute("SET CONSTRAINTS ALL IMMEDIATE")


def restore_triggers(apps: Any, editor: Any) -> None:
    """SQLite has rebuilt the file table without them."""
    if editor.connection.vendor == "sqlite":
        for statement in import_module("filesrepo.migrations.0003_file_trigrams").CREATE["sqlite"]:
            if statement.startswith("CREATE TRIGGER"):
                editor.execute(statement)


class Migration(migrations.Migration):
    dependencies = [
        ("filesrepo", "0003_file_trigrams"),
        ("jobs", "0003_outages_and_groups"),
        ("onboarding", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="file",
            name="file_newest",
        ),
        migrations.RemoveIndex(
            model_name="file",
            name="file_by_tenant",
        ),
        migrations.RemoveIndex(
            model_name="file",
            name="file_by_tenant_and_origin",
        ),
        migrations.RemoveIndex(
            model_name="file",
            name="file_by_origin",
        ),
        migrations.RemoveIndex(
            model_name="file",
            name="file_public",
        ),
        migrations.AddField(
            model_name="file",
            name="linked_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="file",
            name="modified_at",
            field=models.DateTimeField(default=django.utils.timezone.now, verbose_name="modified"),
        ),
        migrations.AddField(
            model_name="file",
            name="replaced_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="file",
            name="unreadable",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="shelf",
            name="tried_with",
            field=models.CharField(blank=True, max_length=64),
        ),
        migrations.AddField(
            model_name="shelf",
            name="unreadable",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="tombstone",
            name="kept",
            field=portal.crypto.fields.EncryptedField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="upload",
            name="drop",
            field=models.CharField(blank=True, max_length=32),
        ),
        migrations.AddField(
            model_name="upload",
            name="metadata",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="upload",
            name="replaces_version",
            field=models.CharField(blank=True, max_length=16),
        ),
        migrations.AlterField(
            model_name="file",
            name="origin",
            field=models.CharField(
                choices=[
                    ("api", "Another system"),
                    ("hec", "Manual upload"),
                    ("dw", "Export or Cadastro"),
                    ("etl", "Data load"),
                ],
                max_length=20,
                verbose_name="origin",
            ),
        ),
        migrations.RunPython(date_contents),
        migrations.RunPython(restore_triggers),
        migrations.AddIndex(
            model_name="file",
            index=models.Index(fields=["-modified_at", "-id", "search_text"], name="file_newest"),
        ),
        migrations.AddIndex(
            model_name="file",
            index=models.Index(fields=["tenant", "-modified_at", "-id"], name="file_by_tenant"),
        ),
        migrations.AddIndex(
            model_name="file",
            index=models.Index(fields=["tenant", "origin", "-modified_at", "-id"], name="file_by_tenant_and_origin"),
        ),
        migrations.AddIndex(
            model_name="file",
            index=models.Index(fields=["origin", "-modified_at", "-id", "public"], name="file_by_origin"),
        ),
        migrations.AddIndex(
            model_name="file",
            index=models.Index(
                condition=models.Q(("public", True)), fields=["-modified_at", "-id"], name="file_public"
            ),
        ),
        migrations.AddIndex(
            model_name="upload",
            index=models.Index(fields=["tenant", "owner", "drop", "state"], name="upload_by_drop"),
        ),
    ]
