import pytest

from onboarding.models import TemplateVariable
from onboarding.services.validation import VariableInput, check_variables, without_invisible
from portal.core.messages import render_message

EXPECTED = [TemplateVariable(key="DB_USER"), TemplateVariable(key="DB_PORT", default="1433")]


def problems(**values):
    found = check_variables([VariableInput(key, value, secret=True) for key, value in values.items()], EXPECTED)
    return [(render_message(problem.message), problem.blocking) for problem in found]


@pytest.mark.parametrize(("key", "meant"), [("DB_USR", "DB_USER"), ("db_user", "DB_USER"), ("DB_PROT", "DB_PORT")])
def test_a_misspelt_key_gets_a_warning(key, meant):
    assert problems(**{key: "x", "DB_PORT": "1433"}) == [
        (f"The template does not expect {key}. Did you mean {meant}?", False)
    ]


@pytest.mark.parametrize("values", [{"REGION": "x"}, {"DB_HOST": "x"}, {"DB_USER": "a", "DB_USER2": "b"}])
def test_a_key_that_is_plainly_another_gets_none(values):
    assert problems(**values) == []


@pytest.mark.parametrize("character", "\u200b\u200d\u00ad\ufeff\u202c")
def test_an_invisible_character_is_named_and_the_value_is_not(character):
    [(message, blocking)] = problems(A=f"hunter2{character}")

    assert blocking and f"U+{ord(character):04X}" in message and "hunter2" not in message
    assert without_invisible(f"{character}hunter2{character * 2}") == "hunter2"


@pytest.mark.parametrize("text", ["👩\u200d💻", "a\tb", "-----BEGIN-----\nabc\n-----END-----\n", "São João"])
def test_ordinary_text_passes(text):
    assert (problems(A=text), without_invisible(text)) == ([], text)


@pytest.mark.parametrize("text", ["a\u00a0b", "a\x1fb", " a", "a\n", "a\nb "])
def test_odd_spaces_only_warn(text):
    assert [blocking for _message, blocking in problems(A=text)] == [False]
