import json
from typing import Any

from django.db import models

from portal.crypto import keys


class EncryptedField(models.Field[Any, Any]):
    """Any JSON value, encrypted at rest. None is stored as NULL, which is all that a query can ask about."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"null": True, "editable": False, **kwargs})

    def get_internal_type(self) -> str:
        return "TextField"

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else keys.encrypt(json.dumps(value))

    def from_db_value(self, stored: str | None, *_: Any) -> Any:
        return None if stored is None else json.loads(keys.decrypt(stored))

    def get_lookup(self, lookup_name: str) -> Any:
        return super().get_lookup(lookup_name) if lookup_name == "isnull" else None

    # Serializers (dumpdata, loaddata) carry the encrypted form too.
    def value_from_object(self, obj: models.Model) -> str | None:
        return self.get_prep_value(getattr(obj, self.attname))

    def to_python(self, value: Any) -> Any:
        return self.from_db_value(value)
