from django.conf import settings
from django.core.mail import EmailMessage, get_connection
from django.utils.translation import gettext_lazy as _

from portal.core.db import release_connection
from portal.core.errors import ServiceError
from portal.core.messages import Message
from portal.jobs.runner import JobRun, Retry


def send_once(run: JobRun, *, to: str, subject: str, text: str, path: str) -> None:
    """Send a message, retrying until the mail server answers. One that may have left is never sent again."""
    if run.job.progress.get("sent"):
        return
    body = f"{text}\n\n{settings.PORTAL_URL}{path}" if settings.PORTAL_URL else text
    server = get_connection()
    release_connection()
    try:
        server.open()
    except OSError as error:
        why = Message(
            "mail_server_unreachable",
            _("The mail server could not be reached (%(detail)s). Check EMAIL_URL."),
            detail=type(error).__name__,
        )
        raise Retry(why) from None
    try:
        with run.atomic() as job:
            job.progress["sent"] = True
        release_connection()
        EmailMessage(subject, body, to=[to], connection=server).send()
    except OSError as error:
        raise ServiceError(
            "mail_refused",
            _("The mail server did not take the message (%(detail)s). Check the address and EMAIL_FROM."),
            detail=type(error).__name__,
        ) from None
    finally:
        server.close()
