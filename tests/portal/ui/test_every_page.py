"""Every page in Chromium: accessible and no wider than a phone, and, if it is live, undisturbed by a refresh."""

from urllib.parse import urljoin

import pytest
from axe_playwright_python.sync_playwright import Axe

from tests.portal.ui.crawler import Crawler, view_of
from tests.portal.ui.live import ALWAYS_CHANGED, clicking_through_a_refresh
from tests.support.browser import new_page

PHONE, DESKTOP = {"width": 390, "height": 800}, {"width": 1360, "height": 860}

SERIOUS_FINDINGS = """async () => {
  // For speed, the sidebar is checked on one page only, and of a long table only the first rows.
  const exclude = ["tbody tr:nth-child(n + 9)", ...(location.pathname === "/admin/" ? [] : [".sidebar"])];
  const { violations } = await axe.run({ exclude }, { resultTypes: ["violations"], preload: false });
  return violations.filter(({ impact }) => impact === "serious" || impact === "critical")
    .map(({ id, nodes }) => `${id}: ${nodes[0].html.slice(0, 150)}`);
}"""
# What sticks out of the window, or is cut off by a box that scrolls sideways.
OVERFLOWING = """() => [...document.querySelectorAll("body *:not(input, select, option, textarea, svg *)")]
  .filter((each) => each.checkVisibility() && !each.closest(".visually-hidden, .skip"))
  .filter((each) => each.getBoundingClientRect().right > innerWidth + 1 || each.getBoundingClientRect().left < -1
    || (each.clientWidth && each.scrollWidth > each.clientWidth + 1))
  .slice(-1).map((each) => `overflow: ${each.outerHTML.slice(0, 150)}`)"""
# Makes the page differ from the server's, so that the next refresh has something to do.
MAKE_STALE = """(part) => {
  const parts = part.querySelectorAll(":not([hx-preserve], [hx-preserve] *, [name=csrfmiddlewaretoken])");
  for (const each of [part, ...parts]) each.dataset.stale = "";
}"""


def show(browser_page, page):
    """Draws the markup that the crawler got, since asking again might give another page."""
    context = browser_page.context
    context.clear_cookies()
    context.add_cookies(
        [{"name": name, "value": value, "url": urljoin(page.url, "/")} for name, value in page.cookies.items()]
    )
    browser_page.route(page.url, lambda route: route.fulfill(body=page.html, content_type="text/html"), times=1)
    browser_page.goto(page.url)


@pytest.mark.parametrize(
    ("language", "theme", "axe_size"), [("en", "light", DESKTOP), ("pt-br", "dark", PHONE)], ids=["en", "pt-br"]
)
def test_every_page_is_accessible_and_fits_a_phone(portal_url, chromium, language, theme, axe_size):
    """Language decides the widths and theme the contrasts, so two passes cover the four pairs."""
    browser_page, findings = new_page(chromium, color_scheme=theme, reduced_motion="reduce"), {}
    browser_page.add_init_script(Axe().axe_script)
    # The crawler changes the database behind the page, so it must not refresh.
    browser_page.add_init_script("window.fetch = () => new Promise(() => {})")

    crawler = Crawler(portal_url, language)

    with browser_page.context:
        for page in crawler.pages():
            browser_page.set_viewport_size(PHONE)
            show(browser_page, page)
            found = browser_page.evaluate(OVERFLOWING)
            browser_page.set_viewport_size(axe_size)
            found += browser_page.evaluate(SERIOUS_FINDINGS)
            for finding in found:
                findings.setdefault(finding, page.url)

    assert not findings, "\n".join(f"{url}\n  {finding}" for finding, url in findings.items())
    assert (browser_page.problems, crawler.missed) == ([], set())


def test_every_live_page_keeps_a_click_focus_and_typing_across_a_refresh(portal_url, page):
    faults, checked = [], set()
    page.add_init_script(ALWAYS_CHANGED)

    for each in Crawler(portal_url).pages():
        if each.is_live and view_of(each.url) not in checked:
            checked.add(view_of(each.url))
            show(page, each)
            faults += [(each.url, fault) for fault in disturbances(page)]
            page.goto("about:blank")

    assert {"admin:index", "admin:batches_batch_change", "admin:onboarding_tenant_change"} <= checked
    assert faults == []


def disturbances(page):
    """What a refresh that arrives in the middle of a click does to the person."""
    selector = "main [data-live]:not([data-live='0'])"
    page.evaluate("addEventListener('click', (event) => { window.clicked = event.target; event.preventDefault(); })")
    boxes = page.locator("main :is([type=search], [type=text], textarea):visible").all()
    for box in boxes:
        box.fill("typed")
    inside = page.locator(f"{selector} :is(a[href], form button):visible")
    control = (inside if inside.count() else page.locator("main a[href]:visible")).first.element_handle()

    with clicking_through_a_refresh(page, control, selector):
        page.locator(selector).first.evaluate(MAKE_STALE)
    page.mouse.move(0, 0)
    page.wait_for_selector("[data-stale]", state="detached")

    kept = {
        "click": control.evaluate("control => control.contains(window.clicked ?? null)"),
        "focus": control.evaluate("control => control === document.activeElement"),
        "typing": all(box.input_value() == "typed" for box in boxes),
    }
    return [name for name, intact in kept.items() if not intact]
