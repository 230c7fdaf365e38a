from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("onboarding", "0009_left_to_schedule"),
    ]

    operations = [
        migrations.CreateModel(
            name="ListingOrder",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("platform_ids", models.JSONField()),
                ("page_size", models.PositiveIntegerField()),
                ("newest_first", models.BooleanField()),
                ("read_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
    ]
