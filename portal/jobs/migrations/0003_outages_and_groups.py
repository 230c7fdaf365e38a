from typing import Any

from django.conf import settings
from django.db import migrations, models


def note_last_worker(apps: Any, schema_editor: Any) -> None:
    """A sync ends every 15 minutes while workers run, so the latest job's end shows when they last did."""
    if last := apps.get_model("jobs", "Job").objects.aggregate(at=models.Max("finished_at"))["at"]:
        apps.get_model("jobs", "WorkerPresence").objects.create(pk=1, seen_at=last)


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0002_worker_key"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="WorkerPresence",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("seen_at", models.DateTimeField()),
                ("returned_at", models.DateTimeField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="job",
            name="group",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="held",
            field=models.BooleanField(default=False),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(condition=models.Q(("held", True)), fields=["queue"], name="job_held"),
        ),
        migrations.RunPython(note_last_worker, migrations.RunPython.noop),
    ]
