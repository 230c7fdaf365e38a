from typing import Any, Self

from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from portal.core.messages import Message, render_message


class ServiceError(Exception):
    """The portal will not do what was asked. The code never changes; the text names the cause and the next step."""

    def __init__(self, code: str, text: StrOrPromise, /, **values: Any) -> None:
        self.message = Message(code, text, **values)

    @classmethod
    def because(cls, message: Message) -> Self:
        error = cls.__new__(cls)
        error.message = message
        return error

    @property
    def code(self) -> str:
        return str(self.message.get("code", ""))

    def __str__(self) -> str:
        return render_message(self.message)


def require(possible: object) -> None:
    """Refuse an action that was offered by a page that has since gone out of date."""
    if not possible:
        raise ServiceError("out_of_date", _("That no longer applies. The page shows where things stand now."))
