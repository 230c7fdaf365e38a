import pytest
from django.contrib.auth.models import Group, User
from django.test import Client

from tests.portal.accounts.signing import PASSWORD


@pytest.fixture
def person(db):
    """Makes a member of staff in the named groups."""

    def make(username, *groups):
        user = User.objects.create_user(username, password=PASSWORD, is_staff=True)
        user.groups.set([Group.objects.get(name=name) for name in groups])
        return user

    return make


@pytest.fixture
def signed_in():
    def client_of(user):
        client = Client()
        client.force_login(user)
        return client

    return client_of
