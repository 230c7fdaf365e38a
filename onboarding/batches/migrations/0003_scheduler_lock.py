from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("batches", "0002_shared_rows"),
    ]

    operations = [
        migrations.RenameField(model_name="batch", old_name="told", new_name="notified"),
        migrations.RenameField(model_name="batch", old_name="streak_kind", new_name="streak_cause"),
        migrations.CreateModel(
            name="SchedulerLock",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
            ],
            options={"default_permissions": ()},
        ),
    ]
