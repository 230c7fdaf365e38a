from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("onboarding", "0003_fill_needs")]

    operations = [
        migrations.RenameField("tenant", "told", "notified_sections"),
        migrations.RenameField("tenant", "found", "conflicting_tenant"),
        migrations.RenameField("tenant", "oddities", "answer_warnings"),
        migrations.RenameField("tenant", "drift", "remote_changes"),
        migrations.RenameField("tenant", "problem_kind", "problem_cause"),
        migrations.RenameField("tenant", "likeness", "similarity_key"),
    ]
