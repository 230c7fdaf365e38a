from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("customer", "0001_initial")]

    operations = [migrations.AlterField("setuplink", "expires_at", models.DateTimeField(db_index=True))]
