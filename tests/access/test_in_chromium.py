import pytest
from playwright.sync_api import expect

from tests.access.signing import PASSWORD, code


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
    for field in page.locator("[type=password]").all():
        field.fill(PASSWORD)
    page.get_by_label("Auditor").check()
    page.get_by_role("button", name="Add").click()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()

    settings.REQUIRE_TOTP = True
    sign_in("ana")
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
    expect(page.get_by_role("link", name="People")).to_have_count(0)
