from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("filesrepo", "0008_changed_at"),
    ]

    operations = [
        migrations.AddField(
            model_name="tenantfilestats",
            name="failing_since",
            field=models.DateTimeField(null=True),
        ),
    ]
