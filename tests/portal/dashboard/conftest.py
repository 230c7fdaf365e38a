from tests.portal.accounts.conftest import person, signed_in

__all__ = ["person", "signed_in"]
