import uuid
from contextlib import suppress

import pytest
from django import forms
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import get_resolver, reverse

from onboarding.forms.tenant_request import TenantRequestForm
from portal.accounts.forms import MaxLengthMixin

MB = 2**20


def send_file(client, url, size):
    return client.post(url, {"part": SimpleUploadedFile("a.csv", b"a" * size)}).status_code


@pytest.mark.parametrize("name", ["account_login", "set_language", "batches:upload"])
def test_a_visitor_cannot_send_a_large_file_part(client, db, name):
    assert send_file(client, reverse(name), 3 * MB) == 413


def test_only_a_sheet_may_be_large_and_only_so_large(admin_client):
    assert send_file(admin_client, reverse("onboarding:sync"), 3 * MB) == 413
    assert send_file(admin_client, reverse("batches:upload"), 20 * MB) == 200
    assert send_file(admin_client, reverse("batches:upload"), 25 * MB) == 413


def test_an_upload_may_be_large_but_a_file_part_sent_to_its_address_may_not(admin_client):
    url = reverse("filesrepo:tus_upload", args=[uuid.uuid4()])

    assert admin_client.patch(url, b"a" * 3 * MB, headers={"Tus-Resumable": "1.0.0"}).status_code == 404
    assert send_file(admin_client, url, 3 * MB) == 413


def test_a_large_form_is_told_the_limit(admin_client):
    answer = admin_client.post(reverse("add_group"), "name=" + "a" * 3 * MB, "application/x-www-form-urlencoded")

    assert (answer.status_code, "up to 2.5\xa0MB" in answer.text) == (413, True)


def test_a_password_has_a_longest_length(client, db):
    assert "at most 256 characters" in client.post("/admin/login/", {"login": "ana", "password": "a" * 257}).text


def descendants(form):
    return [each for child in form.__subclasses__() for each in (child, *descendants(child))]


def takes_anything(field):
    with suppress(forms.ValidationError):
        return bool(field.clean("a" * 2 * MB))
    return False


def test_every_text_field_of_our_forms_has_a_longest_length():
    assert get_resolver().url_patterns
    ours = [form for form in descendants(forms.BaseForm) if form.__module__.startswith(("portal.", "onb", "filesrepo"))]

    # MaxLengthMixin sets its limits on each instance, and an order's are in the rules that it shares with sheets.
    unlimited = [
        f"{form.__name__}.{name}"
        for form in ours
        if not issubclass(form, MaxLengthMixin | TenantRequestForm)
        for name, field in getattr(form, "base_fields", {}).items()
        if isinstance(field, forms.CharField) and takes_anything(field)
    ]

    assert len(ours) > 10
    assert unlimited == []
