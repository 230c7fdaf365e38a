from portal.core.text import tidy


def test_a_name_copied_from_a_terminal_loses_its_colour_codes():
    assert tidy("\x1b[1;32mPadaria [32m] Sol\x1b[0m") == "Padaria [32m] Sol"
