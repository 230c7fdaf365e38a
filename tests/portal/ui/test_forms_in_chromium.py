"""What every form does in the browser: double clicks, errors, a change of language, an ended session."""

import pytest
from django.contrib.auth.models import Group
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from tests.portal.ui.live import ask_for_refresh

ADD_GROUP = "/admin/auth/group/add/"


def sign_in(page):
    page.fill("[name=login]", "admin")
    page.fill("[name=password]", "password")
    page.keyboard.press("Enter")
    expect(page.locator(".sidebar")).to_be_visible()


@pytest.fixture
def half_filled(visit):
    page = visit(ADD_GROUP)
    page.fill("[name=name]", "Suporte")
    page.locator("main [type=checkbox]").first.check()
    return page


def expect_half_filled(page):
    expect(page.locator("[name=name]")).to_have_value("Suporte")
    expect(page.locator("main [type=checkbox]").first).to_be_checked()


def test_a_double_click_sends_the_form_once(half_filled):
    posts = []
    half_filled.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    half_filled.locator("main button.primary").dblclick()

    expect(half_filled.locator(".messagelist")).to_have_text("The group is saved.")
    assert len(posts) == 1


def test_the_first_error_is_brought_into_view_and_focus(visit):
    page = visit("/admin/onboarding/template/add/")
    page.set_viewport_size({"width": 390, "height": 250})
    page.fill("[name=name]", "Varejo")
    page.click("[name=_save]")

    expect(page.locator(".errornote:focus, .errorlist:focus, [aria-invalid=true]:focus")).to_be_in_viewport()


def test_changing_language_keeps_a_half_filled_form(half_filled):
    half_filled.get_by_role("button", name="Português").click()

    expect(half_filled.locator("html")).to_have_attribute("lang", "pt-br")
    expect_half_filled(half_filled)
    assert "Suporte" not in half_filled.evaluate("JSON.stringify(sessionStorage)")


def test_a_secret_is_never_stored_in_the_browser(visit):
    page = visit("/admin/onboarding/agent/add/")
    page.fill("[name=name]", "Nuvem")
    page.fill("[type=password]", "the-agents-token")
    Session.objects.all().delete()
    page.locator("main button.primary").click()

    expect(page.locator("[name=login]")).to_be_visible()
    stored = page.evaluate("JSON.stringify([sessionStorage, localStorage])")
    assert ("Nuvem" in stored, "the-agents-token" in stored) == (True, False)


def test_a_form_sent_after_the_session_ended_is_filled_in_again(half_filled):
    Session.objects.all().delete()
    half_filled.locator("main button.primary").click()
    sign_in(half_filled)

    expect_half_filled(half_filled)


def test_a_form_stays_while_the_person_signs_in_again_in_another_tab(half_filled):
    Session.objects.all().delete()
    ask_for_refresh(half_filled, "#notices")
    with half_filled.context.expect_page() as other:
        half_filled.get_by_role("link", name="Sign in again in a new tab").click()
    sign_in(other.value)
    other.value.close()
    ask_for_refresh(half_filled, "#notices")
    expect(half_filled.locator("#problems p:visible")).to_have_count(0)
    half_filled.locator("main button.primary").click()

    expect(half_filled.locator(".messagelist")).to_have_text("The group is saved.")
    assert Group.objects.get(name="Suporte").permissions.exists()
