from typing import Any

from django.db import migrations, models


def mark_shared_rows(apps: Any, schema_editor: Any) -> None:
    skipped = apps.get_model("batches", "Row").objects.filter(stage="skipped")
    skipped.exclude(tenant__state__in=["provisioned", "adopted"]).update(stage="shared")


class Migration(migrations.Migration):
    dependencies = [
        ("batches", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="batch",
            name="was_cancelled",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="row",
            name="remarks",
            field=models.JSONField(null=True),
        ),
        migrations.AlterField(
            model_name="row",
            name="stage",
            field=models.CharField(
                choices=[
                    ("waiting", "Waiting"),
                    ("released", "Released"),
                    ("skipped", "Skipped"),
                    ("shared", "Requested elsewhere first"),
                    ("hidden", "Hidden in the sheet"),
                    ("invalid", "Not imported"),
                    ("replaced", "Replaced by a later batch"),
                ],
                max_length=10,
            ),
        ),
        migrations.RunPython(mark_shared_rows, migrations.RunPython.noop),
    ]
