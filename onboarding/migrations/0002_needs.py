from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("onboarding", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="StatusWord",
            fields=[
                ("word", models.CharField(max_length=255, primary_key=True, serialize=False)),
                ("platform_id", models.CharField(max_length=64)),
                ("confirmed", models.BooleanField(default=False)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="tenant",
            name="data_confirmed",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="tenant",
            name="failures",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="tenant",
            name="need_codes",
            field=models.CharField(blank=True, max_length=500),
        ),
        migrations.AddField(
            model_name="tenant",
            name="oddities",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="tenant",
            name="offered_ids",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="tenant",
            name="request_stamp",
            field=models.CharField(blank=True, max_length=100),
        ),
        migrations.AddField(
            model_name="tenant",
            name="variables_read_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AlterField(
            model_name="tenant",
            name="attention",
            field=models.CharField(
                blank=True,
                choices=[
                    ("decision", "Needs a decision"),
                    ("failed", "Something failed"),
                    ("incomplete", "Incomplete"),
                    ("token", "Token missing"),
                    ("variables", "Variables empty"),
                    ("agent", "Agent awaiting installation"),
                    ("load", "First load pending"),
                    ("running", "Running now"),
                ],
                max_length=20,
                verbose_name="needs",
            ),
        ),
        migrations.AddIndex(
            model_name="tenant",
            index=models.Index(fields=["need_codes", "attention_since"], name="tenant_by_needs"),
        ),
    ]
