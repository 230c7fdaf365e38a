"""Drives a page's live parts from a test."""

import contextlib

# A script for each new page: no refresh is answered with 204, and `unapplied` says that an answer is waiting.
ALWAYS_CHANGED = """const realFetch = fetch;
window.fetch = async (url, options) => {
  if (!options?.headers?.["X-Live-Version"]) return realFetch(url, options);
  options.headers["X-Live-Version"] = "none";
  return realFetch(url, options).finally(() => (window.unapplied = true));
};
addEventListener("live:refreshed", () => (window.unapplied = false));"""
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


@contextlib.contextmanager
def clicking_through_a_refresh(page, control, selector="#live"):
    """Holds the mouse button down on a control until a refresh has arrived. The page needs ALWAYS_CHANGED."""
    control.hover()
    page.mouse.down()
    yield
    ask_for_refresh(page, selector)
    page.wait_for_function("() => window.unapplied")
    page.mouse.up()
