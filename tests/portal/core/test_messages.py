import pytest
from django.utils import translation

from portal.core.messages import render_message


@pytest.mark.parametrize(
    "stored",
    [
        {"code": "platform_refused", "text": "An earlier wording: %(detail)s", "values": {"detail": "Erro"}},
        {"text": "The platform refused: “%(detail)s”", "values": {"detail": "Erro"}},
    ],
    ids=["by its code", "from the first release"],
)
def test_history_follows_a_sentence_that_has_been_mended(stored):
    with translation.override("pt-br"):
        assert render_message(stored) == "A plataforma recusou: “Erro”."


@pytest.mark.parametrize("code", ["platform_refused", "no_longer_in_use"])
def test_a_message_keeps_its_own_words_where_no_present_wording_fits(code):
    assert render_message({"code": code, "text": "Refused: %(why)s", "values": {"why": "no"}}) == "Refused: no"
