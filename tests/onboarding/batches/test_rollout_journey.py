"""A rollout in the real product, with its workers."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import sign_in
from tests.support.servers import wait_for

pytestmark = pytest.mark.stack


def test_from_ticks_to_the_end_through_a_killed_worker(stack, page):
    sandbox = stack.up().sandbox
    for n in range(14):
        sandbox.add_tenant(f"Cliente {n}", f"c{n}", shared=True, variables={"REGION": "sul", "OTHER": str(n)})
    assert stack.manage("sync").returncode == 0

    def changed():
        return {each.external_id: each.variables for each in sandbox.tenants() if "norte" in each.variables.values()}

    sign_in(page, stack).goto(f"{stack.url}/admin/onboarding/tenant/?q=cliente")
    page.locator("#action-toggle").check()
    page.get_by_role("row", name="Cliente 7").get_by_role("checkbox").uncheck()
    expect(page.locator("#ticked")).to_have_text("13")
    page.get_by_role("button", name="Roll out to the ticked").click()
    page.get_by_role("link", name="Choose: Set a variable", exact=True).click()
    page.get_by_label("Key").fill("REGION")
    page.get_by_label("Value").fill("norte")
    page.get_by_role("button", name="Show the preview").click()
    expect(page.locator("#row-1")).to_contain_text('REGION: "sul" → "norte"')
    page.get_by_role("button", name="Roll out to 13 tenants").dblclick()
    expect(page.locator("#reason")).to_contain_text("The first tenant has had its turn")
    assert len(changed()) == 1

    sandbox.fault("PUT /tenants", "hang", after=3)
    page.get_by_role("button", name="Resume").click()
    wait_for(lambda: any(call.fault for call in sandbox.calls("PUT /tenants")), what="the call that hangs")
    stack.worker("batches").kill()
    sandbox.clear_faults()

    expect(page.locator("#progress")).to_have_text("13 of 13 done", timeout=60_000)
    assert changed() == {f"c{n}": {"REGION": "norte", "OTHER": str(n)} for n in range(14) if n != 7}
