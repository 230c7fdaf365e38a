"""Live parts in Chromium: what a refresh keeps, and what it says when it fails."""

import re

import pytest
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.utils import timezone
from playwright.sync_api import expect

from onboarding.batches import controls
from onboarding.batches.models import Batch
from portal.jobs.models import Job, Worker
from tests.onboarding.batches.sheets import customers, start
from tests.portal.ui.live import ALWAYS_CHANGED, ask_for_refresh, clicking_through_a_refresh, refresh
from tests.support.work import reload, request_tenant, step

TENANTS = "/admin/onboarding/tenant/"


@pytest.fixture
def batch(visit):
    batch = start(customers(20))
    while reload(batch).state != "running":
        step()
    return batch


def test_an_unchanged_page_answers_204_and_a_changed_one_200(admin_client, sandbox):
    def poll(version):
        return admin_client.get(TENANTS, headers={"X-Live-Version": version})

    request_tenant("Padaria", "1")
    version = poll("none")["X-Live-Version"]
    unchanged = poll(version)
    request_tenant("Farmácia", "2")

    assert (unchanged.status_code, unchanged.content) == (204, b"")
    assert "Farmácia" in poll(version).text


def test_a_refresh_leaves_messages_for_the_page_that_shows_them(admin_client):
    admin_client.post("/admin/auth/group/add/", {"name": "Suporte"})
    admin_client.get("/admin/", headers={"X-Live-Version": "none"})

    assert "The group is saved." in admin_client.get("/admin/").text


def test_a_click_that_meets_a_refresh_is_not_lost(visit, page, batch):
    page.add_init_script(ALWAYS_CHANGED)
    visit(batch.get_absolute_url())

    with clicking_through_a_refresh(page, page.get_by_role("button", name="Pause")):
        step()

    expect(page.locator("#state")).to_have_text("Paused")


def test_a_button_that_takes_anothers_place_ignores_the_click_meant_for_it(visit, batch, operator):
    page = visit(batch.get_absolute_url())
    pause = page.get_by_role("button", name="Pause")
    pause.hover()
    pause.focus()
    page.evaluate("""() => document.addEventListener("live:refreshed", () => {
      const button = [...document.querySelectorAll("#live button")].find((each) => each.textContent === "Resume");
      const box = button?.getBoundingClientRect();
      if (button) window.reachable ??= document.elementFromPoint(box.x + 9, box.y + 9) === button;
    })""")
    controls.pause(batch, operator)
    refresh(page)

    assert page.evaluate("window.reachable") is False
    expect(page.get_by_role("button", name="Resume")).not_to_be_focused()
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_role("button", name="Pause")).to_be_visible()


def test_focus_and_selection_follow_their_row_when_another_arrives(visit):
    request_tenant("Padaria Sol", "1")
    page = visit(TENANTS)
    link = page.get_by_role("link", name="Padaria Sol")
    link.focus()
    link.select_text()
    request_tenant("Farmácia Lua", "2")
    refresh(page)

    expect(page.get_by_role("link", name="Farmácia Lua")).to_be_visible()
    expect(link).to_be_focused()
    assert page.evaluate("String(getSelection())") == "Padaria Sol"


MORPH_AT_RANDOM = """async () => {
  const { morph } = await import("/static/portal/morph.js");
  let seed = 7;
  const random = (below) => (seed = (seed * 48271) % 2147483647) % below;
  const pick = (...choices) => choices[random(choices.length)];
  const markup = (depth) => Array.from({ length: random(6) }, () => pick(
    () => pick(" ", "a", "b", "<!-- c -->"),
    () => `<button name="do" value="${random(4)}">x</button>`,
    () => `<div ${pick("", "class=a", "class=b", "hidden")}>${depth ? markup(depth - 1) : ""}</div>`,
  )()).join("");
  const [old, faults] = [document.body.appendChild(document.createElement("div")), []];
  for (let round = 0; round < 500; round++) {
    const fresh = Object.assign(document.createElement("div"), { innerHTML: markup(3) });
    const wanted = fresh.cloneNode(true);
    const buttons = [...old.querySelectorAll("button")].map((each) => [each, each.value]);
    morph(old, fresh);
    if (!old.isEqualNode(wanted) || buttons.some(([each, value]) => each.value !== value)) faults.push(round);
  }
  return faults;
}"""


def test_a_morph_gives_exactly_the_new_markup_and_never_changes_what_a_button_does(visit):
    assert visit(TENANTS).evaluate(MORPH_AT_RANDOM) == []


def test_a_morph_keeps_typing_ticks_open_details_scroll_and_a_revealed_secret(visit):
    page = visit(TENANTS)
    kept = """<input name=text><input type=checkbox name=tick><details><summary>More</summary>{0}</details>
        <div class=scroll><p class=nowrap>{1}{0}</p></div><output id=secret hx-preserve>hidden</output>"""
    before, after = (kept.format(each, "wide " * 500) for each in ("old", "new"))
    page.evaluate("html => document.querySelector('#live').innerHTML = html", before)
    page.check("[name=tick]")
    page.click("#live summary")
    page.fill("[name=text]", "typed")
    page.evaluate("document.querySelector('.scroll').scrollLeft = 90; secret.textContent = 'revealed'")

    page.route(
        page.url,
        lambda route: route.fulfill(body=f"<div id=live><p>Notice</p>{after}", headers={"X-Live-Version": "1"}),
    )
    ask_for_refresh(page)

    expect(page.locator("#live details[open]")).to_contain_text("new")
    expect(page.locator("[name=text]")).to_have_value("typed")
    expect(page.locator("[name=text]")).to_be_focused()
    expect(page.locator("[name=tick]")).to_be_checked()
    expect(page.locator("#secret")).to_have_text("revealed")
    assert page.evaluate("document.querySelector('.scroll').scrollLeft") == 90


def test_the_notices_of_an_idle_page_clear_by_themselves(visit, page):
    page.clock.install()
    visit("/admin/auth/group/add/")
    expect(page.locator("#notices")).to_contain_text("No worker is running")
    queues = Job._meta.get_field("queue").choices
    Worker.objects.bulk_create(
        Worker(name=queue, queue=queue, threads=1, busy=0, seen_at=timezone.now()) for queue, _label in queues
    )
    page.clock.fast_forward(10_000)

    expect(page.locator("#notices")).to_have_text("")


def test_a_failed_refresh_says_why(visit, batch, admin_user):
    page = visit(batch.get_absolute_url())
    problems = page.locator("#problems p:visible")

    page.context.set_offline(True)
    expect(problems).to_contain_text("Check your connection")
    page.context.set_offline(False)
    User.objects.update(is_superuser=False)
    expect(problems).to_contain_text("You may no longer see this page")
    User.objects.update(is_superuser=True)
    expect(problems).to_have_count(0)
    Batch.objects.all().delete()
    expect(problems).to_contain_text("no longer exists")


def test_a_live_page_whose_session_ends_returns_after_signing_in(visit, batch):
    page = visit(f"{batch.get_absolute_url()}?show=done")
    address = page.url
    Session.objects.all().delete()

    expect(page).to_have_url(re.compile("/admin/login/"))
    page.fill("[name=login]", "admin")
    page.fill("[name=password]", "password")
    page.keyboard.press("Enter")
    expect(page).to_have_url(address)
