import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Finding",
            fields=[
                ("point", models.CharField(max_length=60, primary_key=True, serialize=False)),
                ("result", models.CharField(max_length=30)),
                ("found_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "permissions": [("check_platform", "Can run the platform check")],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Outage",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("began_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("ended_at", models.DateTimeField(null=True)),
                ("rejects_token", models.BooleanField()),
                ("holds_everything", models.BooleanField()),
                ("changed_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("detail", models.CharField(max_length=200)),
                ("next_probe_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        models.Value(1), condition=models.Q(("ended_at", None)), name="one_open_outage"
                    )
                ],
            },
        ),
    ]
