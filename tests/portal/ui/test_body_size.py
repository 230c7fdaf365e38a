"""A view's raised limit on the size of a body is only for those who may use the view."""

import uuid

from django.contrib.auth.models import User
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

LARGE = b"a" * 3 * 2**20


def send_sheet(client):
    return client.post(reverse("batches:upload"), {"sheet": SimpleUploadedFile("a.csv", LARGE)}).status_code


def test_a_large_form_needs_the_views_permission_and_the_second_factor(admin_client, client, settings):
    client.force_login(User.objects.create_user("ana", is_staff=True))

    assert (send_sheet(client), send_sheet(admin_client)) == (413, 200)
    settings.REQUIRE_TOTP = True
    assert send_sheet(admin_client) == 413


def test_a_streaming_view_takes_any_size_by_post_too_and_sends_a_visitor_to_sign_in(admin_client, client):
    url = reverse("filesrepo:tus_upload", args=[uuid.uuid4()])
    headers = {"Tus-Resumable": "1.0.0", "X-HTTP-Method-Override": "PATCH"}

    answers = [
        each.post(url, LARGE, "application/offset+octet-stream", headers=headers) for each in (admin_client, client)
    ]

    assert [answer.status_code for answer in answers] == [404, 302]
