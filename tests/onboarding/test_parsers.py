import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onboarding.forms import paste
from onboarding.services import cnpj
from onboarding.services.similarity import similarity_key
from portal.core.errors import ServiceError

quick = settings(derandomize=True, max_examples=100, deadline=None, database=None)
keys = st.from_regex(r"[A-Z][A-Z0-9_]{0,8}", fullmatch=True)


def pairs(text):
    return [(item.key, item.value) for item in paste.parse(text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeffA=1\r\n# note\r\n\r\nexport B = 'x y'\r\n", [("A", "1"), ("B", "x y")]),
        ("A=p#ss${HOME}=\nB=", [("A", "p#ss${HOME}="), ("B", "")]),
        (r'A="EMPRESA\ana"', [("A", r"EMPRESA\ana")]),
        (r"A='\\srv\dados'", [("A", r"\\srv\dados")]),
        ('A="C:\\dados\\"\nB="srv\\novo" # note', [("A", "C:\\dados\\"), ("B", "srv\\novo")]),
        (r'A="a\"b #c"', [("A", r"a\"b #c")]),
        ("A='x'\r\u200b\rB=it's\t\rC=\"\"", [("A", "x"), ("B", "it's"), ("C", "")]),
        ('A="two\r\nlines"', [("A", "two\nlines")]),
        ('{"A": 0, "B": "", "C": null, "D": false}', [("A", "0"), ("B", ""), ("C", None), ("D", "false")]),
        ('{"A": 1.10, "B": 12345678901234567890}', [("A", "1.10"), ("B", "12345678901234567890")]),
        ('{"A": 1, "A": 2}', [("A", "1"), ("A", "2")]),
        ('[{"key": "A", "value": 0}, {"value": "x"}, {"key": "B"}]', [("A", "0"), ("", "x"), ("B", None)]),
        ('{"development_variables": [{"key": "A", "value": "1"}]}', [("A", "1")]),
    ],
)
def test_pasted_text_is_read_as_written(text, expected):
    assert pairs(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A=1\n\nhunter2", "Line 3"),
        ('A="hunter2', "Line 1"),
        ('A="hunter2\nB="x"', "Line 1"),
        ('# note\r\nA="hunter2"#x', "Line 2"),
        ('{"A":\n hunter2}', "line 2, column 2"),
        ('["hunter2"]', "Item 1 must be an object"),
        ('[{"key": "A", "value": "hunter2", "is_secret": "no"}]', "true or false"),
        ('{"A": {"b": "hunter2"}}', "a list or an object"),
        ("[" * 100_000, "JSON breaks"),
        ("A=" + "hunter2" * 700_000, "longer than"),
    ],
    ids=range(10),
)
def test_what_cannot_be_read_is_located_and_not_quoted(text, message):
    with pytest.raises(ServiceError, match=message) as refusal:
        paste.parse(text)
    assert "hunter2" not in str(refusal.value)


@quick
@given(st.dictionaries(keys, st.text(), min_size=1))
def test_both_json_forms_give_the_same_variables(variables):
    as_list = [{"key": key, "value": value} for key, value in variables.items()]

    assert pairs(json.dumps(variables)) == pairs(json.dumps(as_list)) == list(variables.items())


@quick
@given(st.dictionaries(keys, st.text("a\\nt #=$\n€"), min_size=1), st.sampled_from("'\""))
def test_what_stands_between_quotes_is_kept_as_typed(variables, quote):
    text = "\n".join(f"{key}={quote}{value}{quote}" for key, value in variables.items())

    assert pairs(text) == list(variables.items())


@quick
@given(st.text('{}[]",:=\\\n #aA0null', max_size=30))
def test_any_text_is_read_or_refused(text):
    try:
        assert all(isinstance(key, str) and isinstance(value, str | None) for key, value in pairs(text))
    except ServiceError as refusal:
        assert str(refusal)


@pytest.mark.parametrize("text", ["11.222.333/0001-81", "12ABC34501DE35", "12.abc.345/01de-35", "12345678000E23"])
def test_valid_cnpjs(text):
    assert cnpj.is_valid(text)


@pytest.mark.parametrize("text", ["12345678000190", "00000000000000", "1122233300018", "12ABC34501DE3A", ""])
def test_invalid_cnpjs(text):
    assert not cnpj.is_valid(text)


@quick
@given(st.from_regex(r"[A-Z][0-9A-Z]{11}", fullmatch=True))
def test_every_cnpj_has_exactly_one_pair_of_check_digits(root):
    assert sum(cnpj.is_valid(f"{root}{digits:02}") for digits in range(100)) == 1


@pytest.mark.parametrize(
    "name",
    ["PADARIA SAO JOAO", "Padaria São João 1042", "[C-77] Padaria São João", "Padaria  São João Ltda. - hp-abcd"],
)
def test_names_that_differ_by_case_accents_or_an_id_look_alike(name):
    assert (
        similarity_key(name, "hp-abcd")
        == similarity_key("Padaria São João", "1")
        != similarity_key("Padaria São José", "1")
    )
