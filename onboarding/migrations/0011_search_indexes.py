from typing import Any

from django.db import migrations, models
from django.db.models import Q, Value
from django.db.models.functions import Concat


def pad_search_text(apps: Any, schema_editor: Any) -> None:
    padded = Concat(Value(" "), "search_text", Value(" "), output_field=models.TextField())
    apps.get_model("onboarding", "Tenant").objects.exclude(search_text__startswith=" ").update(search_text=padded)


class Migration(migrations.Migration):
    dependencies = [("onboarding", "0010_listing_order")]

    operations = [
        migrations.AddIndex("tenant", models.Index(fields=["cnpj"], name="tenant_by_cnpj")),
        migrations.AddIndex(
            "tenant",
            models.Index(fields=["due"], condition=~Q(attention="") | Q(state="waiting"), name="tenant_unfinished"),
        ),
        migrations.AddIndex(
            "tenant", models.Index(fields=["id"], condition=~Q(remote_changes={}), name="tenant_changed_remotely")
        ),
        migrations.RunPython(pad_search_text, migrations.RunPython.noop),
    ]
