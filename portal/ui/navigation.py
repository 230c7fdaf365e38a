"""TRANSITION: the menu is in portal/dashboard/menu.py. This goes with the last call of `add`."""

ONBOARDING, FILES = range(2)


def add(*entry: object) -> None:
    pass
