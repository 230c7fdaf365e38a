"""A mail that may or may not have left is neither called sent nor sent again unasked."""

import pytest
from django.core import mail
from django.core.mail.backends import locmem

from onboarding.batches import controls
from tests.onboarding.batches.rollouts import finish, preview, stages
from tests.support.mail import MailServer
from tests.support.work import drain, reload

pytestmark = [pytest.mark.django_db, pytest.mark.database]


class DyingBackend(locmem.EmailBackend):
    def send_messages(self, messages):
        raise SystemExit


class HangingUp(MailServer):
    async def handle_DATA(self, server, session, envelope):
        server.transport.close()
        return "250 OK"


class Refusing(MailServer):
    async def handle_DATA(self, server, session, envelope):
        return "554 No"


def test_a_worker_that_dies_while_mailing_leaves_the_outcome_unknown(client, waiting, mailing, ana, settings):
    working, settings.EMAIL_BACKEND = settings.EMAIL_BACKEND, f"{__name__}.DyingBackend"
    batch = preview("invite", [waiting], ana)
    with pytest.raises(SystemExit):
        finish(batch, ana)
    settings.EMAIL_BACKEND = working
    drain()

    assert (stages(batch), [each for each in mail.outbox if "contas@example.com" in each.to]) == (["unsettled"], [])
    client.force_login(ana.user)
    assert "may not have left" in client.get(waiting.get_absolute_url()).text

    controls.repeat_unsettled(reload(batch), ana)
    drain()
    assert (stages(batch), sum("contas@example.com" in each.to for each in mail.outbox)) == (["done"], 1)


@pytest.mark.parametrize(("kind", "stage"), [(HangingUp, "unsettled"), (Refusing, "failed"), (MailServer, "done")])
def test_only_the_servers_answer_settles_a_mail(waiting, mailing, ana, settings, kind, stage):
    with kind() as server:
        settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
        settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", server.port

        assert stages(finish(preview("invite", [waiting], ana), ana)) == [stage]
