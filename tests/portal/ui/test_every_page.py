"""Every page in Chromium is accessible, and no wider than a phone."""

import re

import pytest
from axe_playwright_python.sync_playwright import Axe

from tests.portal.ui.crawler import Crawler, showing
from tests.support.browser import new_page

PHONE, DESKTOP = {"width": 390, "height": 800}, {"width": 1360, "height": 860}

# What sticks out of the window, or is cut off by a box that scrolls sideways.
OVERFLOWING = """() => [...document.querySelectorAll("body *:not(input, select, option, textarea, svg *)")]
  .filter((each) => each.checkVisibility() && !each.closest(".visually-hidden, .skip"))
  .filter((each) => each.getBoundingClientRect().right > innerWidth + 1 || each.getBoundingClientRect().left < -1
    || (each.clientWidth && each.scrollWidth > each.clientWidth + 1))
  .slice(-1).map((each) => `overflow: ${each.outerHTML.slice(0, 150)}`)"""
# The page as its scripts have left it, without them.
MARKUP = """() => {
  const copy = document.documentElement.cloneNode(true);
  for (const script of copy.querySelectorAll("script")) script.remove();
  return `<!DOCTYPE html>${copy.outerHTML}`;
}"""
# For speed, the sidebar is checked on one page only, and of a long table only the first rows.
SERIOUS_FINDINGS = """async (withSidebar) => {
  const exclude = ["tbody tr:nth-child(n + 9)", ...(withSidebar ? [] : [".sidebar"])];
  const { violations } = await axe.run({ exclude }, { resultTypes: ["violations"], preload: false });
  return violations.filter(({ impact }) => impact === "serious" || impact === "critical")
    .map(({ id, nodes }) => `${id}: ${nodes[0].html.slice(0, 150)}`);
}"""


def axe_window(chromium, portal_url, theme, size):
    window = new_page(chromium, color_scheme=theme, reduced_motion="reduce", viewport=size, bypass_csp=True)
    window.add_init_script(Axe().axe_script)
    # An address of the portal's that runs no script, which would outlive its page here.
    window.goto(f"{portal_url}/healthz")
    return window


def faults_in(chromium, portal_url, pages):
    """The same checks, in both themes on a phone, for the markup of pages that the crawler cannot reach."""
    window, found = axe_window(chromium, portal_url, "light", PHONE), []
    with window.context:
        for markup in pages:
            window.set_content(re.sub(r"<script.*?</script>", "", markup, flags=re.DOTALL))
            found += window.evaluate(OVERFLOWING)
            for theme in ("light", "dark"):
                window.emulate_media(color_scheme=theme)
                found += window.evaluate(SERIOUS_FINDINGS, False)
    return found


@pytest.fixture
def axe(portal_url, chromium, theme, axe_size):
    """Finds the faults in a copy of a page. All copies share one window, since axe is slow to start in a new one."""
    window = axe_window(chromium, portal_url, theme, axe_size)

    def findings(markup, with_sidebar=True):
        window.set_content(markup)
        return window.evaluate(SERIOUS_FINDINGS, with_sidebar)

    # Only the stylesheet makes this text faint, so axe finds it only if a copy gets its styles.
    faint = '<link rel="stylesheet" href="/static/portal/portal.css"><p style="color: var(--line)">Faint</p>'
    assert any(each.startswith("color-contrast") for each in findings(faint))
    yield findings
    window.context.close()


@pytest.mark.parametrize(
    ("language", "theme", "axe_size"), [("en", "light", DESKTOP), ("pt-br", "dark", PHONE)], ids=["en", "pt-br"]
)
def test_every_page_is_accessible_and_fits_a_phone(portal_url, chromium, axe, language, theme):
    """Language decides the widths and theme the contrasts, so two passes cover the four pairs."""
    phone, findings = new_page(chromium, color_scheme=theme, reduced_motion="reduce", viewport=PHONE), {}
    # The crawler changes the database behind the page, so it must not refresh.
    phone.add_init_script("window.fetch = () => new Promise(() => {})")
    crawler, show = Crawler(portal_url, language), showing(phone)

    with phone.context:
        for page in crawler.pages():
            show(page)
            found = phone.evaluate(OVERFLOWING) + axe(phone.evaluate(MARKUP), page.url.endswith("/admin/"))
            for finding in found:
                findings.setdefault(finding, page.url)

    assert not findings, "\n".join(f"{url}\n  {finding}" for finding, url in findings.items())
    assert (phone.problems, crawler.missed) == ([], set())
