"""Drives a page's live parts from a test."""

REFRESH = """selector => new Promise((done) => {
  const part = document.querySelector(selector);
  part.addEventListener("live:refreshed", ({ target }) => target === part && done());
  part.dispatchEvent(new Event("live:refresh", { bubbles: true }));
})"""


def ask_for_refresh(page, selector="#live"):
    page.dispatch_event(selector, "live:refresh")


def refresh(page, selector="#live"):
    """Waits for two answers, since the first may have been asked for before the test's change."""
    for _ in range(2):
        page.evaluate(REFRESH, selector)
