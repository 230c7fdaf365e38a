from collections import Counter

import pytest
from allauth.mfa.models import Authenticator
from django.contrib.auth.models import User
from playwright.sync_api import expect

from portal.accounts import people
from portal.audit.models import Event
from portal.audit.trail import Actor
from tests.portal.accounts.signing import PASSWORD, code


@pytest.mark.django_db(transaction=True)
def test_a_new_colleague_gets_in_with_an_app_and_later_with_a_recovery_code(live_server, page, person, settings):
    def sign_in(username):
        page.get_by_label("Username").fill(username)
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")

    def enter(text):
        page.get_by_role("textbox", name="code").fill(text)
        page.keyboard.press("Enter")

    person("boss", "Administrator")
    page.goto(f"{live_server.url}/admin/auth/user/add/")
    sign_in("boss")
    expect(page.get_by_role("heading", name="Add a person")).to_be_visible()
    page.get_by_label("Username").fill("ana")
    page.get_by_label("Auditor").check()
    for used in (True, False):
        # Only the refresh that follows typing keeps the session from going idle.
        page.keyboard.press("Shift") if used else None
        with page.expect_response("**/admin/notices/") as refresh:
            page.evaluate("dispatchEvent(new Event('focus'))")
        assert ("x-live-used" in refresh.value.request.headers) == used
    page.get_by_role("button", name="Add").click()
    link = page.locator("#link").text_content()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()

    settings.REQUIRE_TOTP = True
    asked = []
    page.on("request", lambda request: asked.append(request.url + request.headers.get("referer", "")))
    page.goto(link)
    expect(page.get_by_text("Your username is ana")).to_be_visible()
    assert link.partition("#")[2] not in str([page.url, *asked])
    for field in page.locator("[type=password]").all():
        field.fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.locator(".qr svg")).to_be_visible()
    enter(code(page.locator("#key").text_content()))
    recovery = page.locator(".codes li").first.text_content()
    page.get_by_role("link", name="I have kept them").click()
    page.get_by_role("button", name="Sign out").click()
    sign_in("ana")
    enter(recovery)
    page.get_by_role("link", name="Audit trail").click()
    page.get_by_label("Action").select_option(label="Used a recovery code")
    page.get_by_role("button", name="Filter").click()

    expect(page.locator(".events tbody tr")).to_have_count(1)
    assert page.request.get(f"{live_server.url}/admin/auth/user/").status == 403


def double_click(button):
    button.dblclick(delay=40)


def send_twice(button):
    """The first answer and its redirects are fetched but never displayed, as when a second click overtakes them."""
    url, fields = button.evaluate("({form}) => [form.action, [...new FormData(form)]]")
    button.page.request.post(url, form=dict(fields))
    button.click()


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("press", [double_click, send_twice])
def test_pressing_twice_has_one_effect_and_hides_nothing(live_server, page, settings, press):
    submit = page.locator("form button.primary")
    people.add_administrator("boss", PASSWORD, Actor.command())
    settings.REQUIRE_TOTP = True
    page.goto(f"{live_server.url}/admin/")
    page.get_by_label("Username").fill("Boss")
    page.get_by_label("Password").fill(PASSWORD)
    press(submit)

    page.get_by_role("textbox", name="code").fill(code(page.locator("#key").text_content()))
    press(submit)
    expect(page.locator(".codes li")).to_have_count(10)
    page.goto(f"{live_server.url}/admin/account/codes/renew/")
    press(submit)
    expect(page.locator(".codes li")).to_have_count(10)
    stored = Authenticator.objects.get(type="recovery_codes").wrap().get_unused_codes()
    assert page.locator(".codes li").all_text_contents() == stored

    page.context.clear_cookies()
    page.goto(f"{live_server.url}/admin/account/password/")
    page.get_by_label("Username").fill("boss")
    page.get_by_label("Password").fill(PASSWORD)
    press(submit)
    page.get_by_role("textbox", name="code").fill(stored[0])
    press(submit)
    page.locator("[name=oldpassword]").fill(PASSWORD)
    for name in ("password1", "password2"):
        page.locator(f"[name={name}]").fill(f"another {PASSWORD}")
    press(submit)
    expect(page.get_by_role("heading", name="Your account")).to_be_visible()

    page.goto(f"{live_server.url}/admin/auth/group/add/")
    page.get_by_label("Name", exact=True).fill("Importers")
    page.get_by_role("checkbox", name="Run batches").check()
    press(submit)
    expect(page.get_by_text("The group is saved.")).to_be_visible()
    expect(page.get_by_text("See tenants, See batches, Run batches")).to_be_visible()

    page.goto(f"{live_server.url}/admin/auth/user/add/")
    page.get_by_label("Username").fill("ana")
    press(submit)
    page.goto(page.locator("#link").text_content())
    for name in ("password1", "password2"):
        page.locator(f"[name={name}]").fill(PASSWORD)
    press(submit)
    expect(page.locator(".qr svg")).to_be_visible()

    assert User.objects.get(username="ana").check_password(PASSWORD)
    assert Counter(Event.objects.values_list("action", flat=True)) == {
        "session.signed_in": 3,
        "session.recovery_code_used": 1,
        "account.totp_added": 1,
        "account.codes_renewed": 1,
        "account.password_changed": 2,
        "group.saved": 1,
        "person.added": 2,
        "person.invited": 1,
    }
