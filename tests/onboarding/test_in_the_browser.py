"""The whole path in Chromium, through the real web server, broker and workers."""

import pytest
from playwright.sync_api import expect

from portal.sandbox import catalogue
from tests.support import leaks
from tests.support.browser import new_page, sign_in
from tests.support.editor import digest

pytestmark = pytest.mark.stack


def value(page, key):
    return page.locator(f"[data-key={key}]").get_by_label("Value")


def start_form(page, name, template, agent):
    page.goto(page.url.split("/admin/")[0] + "/admin/")
    page.get_by_role("link", name="Onboard a tenant").click()
    page.get_by_label("Name").fill(name)
    page.get_by_label(agent).check()
    page.get_by_label("Run the first load when ready").check()
    page.get_by_label("Template").select_option(label=template)


def create(page):
    page.get_by_role("button", name="Review").click()
    page.get_by_role("button", name="Create the tenant").dblclick()


def test_onboarding_with_each_kind_of_agent_leaks_no_secret(either_stack, page):
    stack = either_stack.up("--apply-seconds", 1.5)
    pages = bytearray()
    page.route("**/admin/**", lambda route: record(route, pages))
    markers = ["typed-marker-7f3a91c2", "pasted-marker-5be80d14", "unreadable-marker-c9046e77"]

    with leaks.overhearing(stack.env.get("REDIS_URL")) as broker:
        sign_in(page, stack)
        for heading in ("Needs a decision", "Incomplete", "Variables empty", "Agent awaiting installation"):
            expect(page.get_by_role("heading", name=heading)).to_be_visible()

        start_form(page, "Acme", "Varejo (API)", "Shared: Nuvem")
        value(page, "API_KEY").fill(markers[0])
        create(page)
        expect(page.locator("#state")).to_have_text("Refused")
        page.get_by_role("link", name="Correct and resend").click()
        page.get_by_label("Name").fill("Acme 1042")
        # Long enough for the page to be seen passing through "Creating".
        stack.sandbox.fault("POST /tenants", "delay", match="Acme 1042", seconds=4)
        create(page)
        expect(page.locator("#state")).to_have_text("Creating")
        expect(page.locator("#comparison")).to_contain_text("Load requested")
        expect(page.locator("#comparison")).to_contain_text("CNPJ_EMPRESA")

        start_form(page, "Indústria Aurora", "ERP local", "A new dedicated agent")
        value(page, "DB_HOST").fill("erp.aurora")
        broken = f'{{"DB_PASSWORD": {markers[2]}'
        page.get_by_label("Paste").fill(broken)
        page.get_by_role("button", name="Review").click()
        expect(page.get_by_text("The JSON breaks")).to_be_visible()
        expect(page.get_by_label("Paste")).to_have_value(broken)
        page.get_by_label("Paste").fill(f"DB_PASSWORD={markers[1]}")
        page.get_by_role("button", name="Add the pasted variables").click()
        expect(page.get_by_label("Paste")).to_have_value("")
        create(page)
        page.get_by_role("link", name="Hand over the agent").click()
        page.locator("#agent-token").get_by_role("button", name="Copy").click()
        expect(page.get_by_text("Copied")).to_be_visible()
        copied = page.evaluate("navigator.clipboard.readText()")
        page.locator("#agent-token").get_by_role("button", name="Reveal").click()
        expect(page.locator("#agent-token output")).to_have_text(copied)

        assert stack.manage("sandbox", "--install-agents").returncode == 0
        page.get_by_role("button", name="Mark as installed").click()
        expect(page.locator("#comparison")).to_contain_text("Load requested")

    # The page goes on asking for news, which must not outlive the test.
    page.unroute_all(behavior="wait")
    shared, dedicated = stack.sandbox.tenants()[-2:]
    assert (shared.nome, shared.agent_id, shared.loads) == ("Acme 1042", catalogue.SHARED_AGENT_ID, 1)
    assert (copied, dedicated.loads) == (stack.sandbox.agent_token(dedicated.agent_id), 1)
    assert len([call for call in stack.sandbox.calls("POST /tenants") if call.external_id.startswith("hp-")]) == 3
    received = [shared.variables["API_KEY"], dedicated.variables["DB_PASSWORD"]]
    assert received == [digest(marker) for marker in markers[:2]]

    secrets = [*markers, copied, stack.sandbox.tenant_token(shared.id), catalogue.SHARED_AGENT_TOKEN]
    places = leaks.stored(stack) | {"pages": pages, "broker": broker}
    assert leaks.find(secrets, places) == []
    # The search does see what is not secret.
    assert len(leaks.find(["Acme 1042"], places)) >= 3
    assert (b"portal.run_job" in broker) == ("REDIS_URL" in stack.env)


def record(route, pages):
    answer = route.fetch(max_redirects=0)
    if "reveal" not in route.request.url:
        pages.extend(answer.body())
    route.fulfill(response=answer)


def test_every_page_fits_a_phone_in_portuguese_and_the_dark(stack, chromium):
    stack.up()
    page = new_page(chromium, viewport={"width": 375, "height": 700}, locale="pt-BR", color_scheme="dark")
    sign_in(page, stack)
    expect(page.locator("h1")).to_have_text("Pendências")
    page.get_by_role("button", name="Menu").click()
    urls = [link.get_attribute("href") for link in page.locator(".sidebar nav a").all()]
    urls += [f"/admin/onboarding/tenant/{number}/change/" for number in range(1, 8)]
    urls += [f"/admin/onboarding/{path}" for path in ("tenant/add/", "tenant/2/handover/", "template/1/change/")]

    for url in urls:
        assert page.goto(stack.url + url).ok, url
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, url
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(14, 17, 24)"
    assert page.problems == []
    page.context.close()
