from typing import Any

import django.db.models.deletion
from django.db import migrations, models


def rename_job_subjects(apps: Any, editor: object) -> None:
    jobs = apps.get_model("jobs", "Job").objects
    jobs.filter(subject_type="filesrepo.shelf").update(subject_type="filesrepo.tenantfilestats")


class Migration(migrations.Migration):
    dependencies = [("filesrepo", "0004_versions_and_oddities"), ("jobs", "0003_outages_and_groups")]

    operations = [
        migrations.RenameModel("Shelf", "TenantFileStats"),
        migrations.AlterField(
            "TenantFileStats",
            "tenant",
            models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE,
                primary_key=True,
                related_name="file_stats",
                serialize=False,
                to="onboarding.tenant",
            ),
        ),
        migrations.RemoveIndex("Upload", "upload_by_drop"),
        migrations.RenameField("Upload", "drop", "set_key"),
        migrations.RenameField("Upload", "parcel", "shared_job"),
        migrations.RenameField("Upload", "agreed_in", "requested_in_database"),
        migrations.AddIndex(
            "Upload", models.Index(fields=["tenant", "owner", "set_key", "state"], name="upload_by_set")
        ),
        migrations.RunPython(rename_job_subjects),
    ]
