from collections.abc import Callable
from smtplib import SMTPNotSupportedError, SMTPRecipientsRefused, SMTPResponseException

from django.conf import settings
from django.core.mail import EmailMessage, get_connection
from django.utils.translation import gettext_lazy as _

from portal.core.db import release_connection
from portal.core.errors import ServiceError
from portal.core.messages import Message
from portal.jobs.runner import JobRun, Retry

IN_DOUBT = Message(
    "mail_in_doubt",
    _("Sending was cut off, so the mail may not have left. Ask whether it arrived, and send it again if not."),
)


def send_once(run: JobRun, *, to: str, subject: str, text: str, path: str) -> None:
    """Write to a member of staff, with a link to the portal's page at `path`."""
    body = f"{text}\n\n{settings.PORTAL_URL}{path}" if settings.PORTAL_URL else text
    deliver_once(run, lambda: EmailMessage(subject, body, to=[to]))


def deliver_once(run: JobRun, compose: Callable[[], EmailMessage]) -> None:
    """Send a message, retrying until the mail server answers. One that may have left is never sent again.

    `compose` runs once the server has answered, in the transaction that records the sending.
    """
    if run.job.progress.get("sent"):
        raise ServiceError.because(IN_DOUBT)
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
            message = compose()
            job.progress["sent"] = True
        release_connection()
        server.send_messages([message])
    except (SMTPResponseException, SMTPRecipientsRefused, SMTPNotSupportedError) as error:
        raise ServiceError(
            "mail_refused",
            _("The mail server did not take the message (%(detail)s). Check the address and EMAIL_FROM."),
            detail=type(error).__name__,
        ) from None
    except OSError:
        raise ServiceError.because(IN_DOUBT) from None
    finally:
        server.close()
