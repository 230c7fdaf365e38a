from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("jobs", "0003_outages_and_groups")]

    operations = [migrations.RenameField("job", "setbacks", "consecutive_failures")]
