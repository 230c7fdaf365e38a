"""The file pages in Chromium, used in a hurry: double clicks, reloads, refreshes and ended sessions."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from django.contrib.auth.models import Permission, User
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from filesrepo import deletion, links, visibility
from filesrepo.mirror import refreshing
from filesrepo.models import File, Link, Upload, UploadState, files_url
from filesrepo.uploads.receiving import Choice
from onboarding.models import Tenant
from tests.filesrepo.test_pages import EXPOSURE, FILES, UPLOADS, url
from tests.portal.ui.conftest import visit  # noqa: F401
from tests.portal.ui.live import refresh
from tests.support.servers import wait_for
from tests.support.work import drain

pytestmark = pytest.mark.usefixtures("transactional_db")
NAMES = ["a.txt", "b.txt", "c.txt", "d.txt"]
PLACES = "buttons => buttons.map((each) => JSON.stringify(each.getBoundingClientRect()))"
WARNS_ON_LEAVING = "() => !dispatchEvent(new Event('beforeunload', { cancelable: true }))"


@pytest.fixture
def file_list(visit, sandbox, tenant):  # noqa: F811
    for name in NAMES:
        sandbox.add_file(tenant.platform_id, name, b"old")
    refreshing.refresh(tenant)
    return visit(files_url(tenant.pk))


def choose(page, names, content=b"new"):
    page.set_input_files("#upload-input", [{"name": name, "mimeType": "", "buffer": content} for name in names])


def press_twice(page, button):
    """Two clicks that the browser does not count as a double click, so that only the layout protects anything."""
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    for _ in range(2):
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        page.wait_for_timeout(200)


@pytest.mark.parametrize("width", [1360, 390])
def test_an_answer_moves_nothing_so_a_second_click_hits_nothing(file_list, width):
    page = file_list
    page.set_viewport_size({"width": width, "height": 1200})
    choose(page, NAMES)
    expect(page.locator("[data-question]")).to_have_count(4)
    places = page.locator("#upload-questions button").evaluate_all(PLACES)
    press_twice(page, page.locator("[data-question] [data-choice=replace]").first)
    assert page.locator("#upload-questions button").evaluate_all(PLACES) == places
    press_twice(page, page.locator("[data-question] [data-choice=skip]").first)

    expect(page.locator("#upload-set")).to_contain_text(
        "0 of 3 stored; 2 wait for your answer; 1 has reached the portal"
    )
    refresh(page)
    assert page.locator("[data-question] strong").all_inner_texts() == NAMES[2:]
    assert page.evaluate(WARNS_ON_LEAVING)
    page.get_by_role("button", name="Skip all").dblclick()
    assert not page.evaluate(WARNS_ON_LEAVING)
    assert list(Upload.objects.values_list("name", flat=True)) == ["a.txt"]


def test_open_questions_are_counted_even_after_a_reload(file_list):
    page, line = file_list, file_list.locator("#upload-set")
    choose(page, ["new.txt", *NAMES])
    expect(page.locator("#upload-questions h3")).to_have_text("These names are already in use (4)")
    page.get_by_role("button", name="Skip", exact=True).first.click()
    expect(page.get_by_role("button", name="Replace all (3)")).to_be_visible()
    expect(line).to_contain_text("0 of 4 stored; 3 wait for your answer; 1 has reached the portal")
    drain()

    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    expect(line).to_contain_text("1 of 4 stored; 3 were never sent: choose them again", timeout=10_000)
    choose(page, NAMES[1:])
    page.get_by_role("button", name="Skip all").get_by_text("(3)").click()
    expect(line).to_contain_text("1 of 1 stored")


def test_the_first_requests_are_small_in_case_the_link_is_slow(file_list):
    with file_list.expect_request("**/bundle/*") as first:
        choose(file_list, [f"{number}.bin" for number in range(10)], bytes(100_000))
    assert first.value.url.count(",") == 1
    expect(file_list.locator("#upload-set")).to_contain_text("10 have reached the portal")


def test_replace_asks_again_about_a_file_that_has_become_public(file_list, operator):
    page = file_list
    choose(page, ["a.txt"])
    expect(page.locator("[data-question]")).to_have_count(1)
    visibility.request(File.objects.get(name="a.txt"), True, operator)
    drain()
    press_twice(page, page.get_by_role("button", name="Replace", exact=True))
    expect(page.locator("[data-question]")).to_contain_text("It is public")
    expect(page.locator("[data-question] [data-changed]")).to_be_visible()
    assert not Upload.objects.exists()


def test_a_second_click_on_cancel_cancels_nothing_else(visit, tenant, spooled):  # noqa: F811
    first, *_others = (spooled(name, b"x") for name in NAMES)
    page = visit(tenant.get_absolute_url())
    button = page.locator(f"#cancel-{first.pk}")
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    press_twice(page, button)
    expect(page.locator(".upload").first).to_have_attribute("data-state", "cancelled")
    page.mouse.click(box["x"] + 5, box["y"] + 5)
    refresh(page, "#file-status")
    assert list(Upload.objects.filter(state=UploadState.CANCELLED)) == [first]


def test_a_set_that_was_left_says_so_at_once_and_resumes(file_list, tmp_path, on_platform):
    page, paths = file_list, [tmp_path / f"{number}.bin" for number in range(6)]
    for path in paths:
        path.write_bytes(bytes(600_000))
    choose(page, ["first.txt"])
    expect(page.locator("#upload-set")).to_contain_text("1 has reached the portal")
    page.route("**/tus/*/", lambda route: route.abort())
    page.set_input_files("#upload-input", paths)
    expect(page.locator("#upload-set")).to_contain_text("6 are still in your browser")
    expect(page.locator("#upload-status")).to_contain_text("not answering")
    drain()

    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    page.unroute("**/tus/*/")
    # Sooner than the page's silence alone would tell.
    expect(page.locator("#upload-set")).to_contain_text(
        "1 of 7 stored; 6 were never sent: choose them again", timeout=10_000
    )
    expect(page.locator("#file-status progress")).to_have_count(1)
    page.set_input_files("#upload-input", paths)
    expect(page.locator("#upload-set")).to_contain_text("6 have reached the portal")
    drain()
    expect(page.locator("#upload-set")).to_contain_text("7 of 7 stored")
    assert len(on_platform()) == 11


def test_files_chosen_in_an_outage_go_when_it_ends(file_list, sandbox):
    page = file_list
    sandbox.outage()
    choose(page, ["new.txt"])
    expect(page.locator("#upload-set")).to_contain_text("1 has reached the portal")
    drain()
    expect(page.locator(".upload .badge")).to_have_text("Waiting for the platform")
    assert not page.evaluate(WARNS_ON_LEAVING)
    sandbox.clear_faults()
    drain()
    expect(page.locator("#upload-set")).to_contain_text("1 of 1 stored")


def test_leaving_is_warned_against_while_names_are_checked(file_list):
    page = file_list
    page.route("**/offer/", lambda route: route.abort())
    choose(page, ["new.txt"])
    expect(page.locator("#upload-status")).to_contain_text("not answering")
    assert page.evaluate(WARNS_ON_LEAVING)
    page.unroute("**/offer/")
    expect(page.locator("#upload-set")).to_contain_text("1 has reached the portal")
    expect(page.locator("#upload-status")).to_be_hidden()


def test_a_refusal_names_its_cause_once_for_the_whole_drop(file_list, admin_user):
    page, names = file_list, [f"{number}.txt" for number in range(8)]
    admin_user.user_permissions.set(Permission.objects.filter(codename="view_file"))
    User.objects.update(is_superuser=False)
    choose(page, names)
    expect(page.locator("#upload-refusals li")).to_contain_text(["4.txt and 3 more: The portal did not allow it."])
    expect(page.locator("#upload-status")).to_be_hidden()

    page.route("**/*", lambda route: route.abort() if "x-live-version" in route.request.headers else route.fallback())
    Session.objects.all().delete()
    choose(page, names)
    expect(page.locator("#upload-refusals li")).to_contain_text(["Your session has ended"])


def test_a_tenant_that_the_portal_no_longer_has_is_not_blamed_on_the_connection(file_list):
    page = file_list
    page.route("**/*", lambda route: route.abort() if "x-live-version" in route.request.headers else route.fallback())
    Tenant.objects.update(state="discarded")
    choose(page, ["new.txt"])
    expect(page.locator("#upload-refusals li")).to_contain_text(["The portal no longer has this tenant"])


def test_a_double_click_makes_one_link_and_a_page_notices_that_it_has_ended(file_list, operator):
    page, file = file_list, File.objects.get(name="a.txt")
    page.get_by_role("link", name="a.txt").click()
    with page.expect_download():
        press_twice(page, page.get_by_role("button", name="Download"))
    assert Link.objects.count() == 1

    page.get_by_role("link", name="Make a signed link").click()
    page.get_by_label("Custom").check()
    page.get_by_label("Length").fill("1.5")
    page.get_by_label("1 day").check()
    page.get_by_role("button", name="Make the link").dblclick()
    expect(page.locator("#signed-link")).to_be_visible()
    assert Link.objects.count() == 2

    deletion.request([File.objects.get(pk=file.pk)], operator)
    drain()
    refresh(page)
    expect(page.locator("h1")).to_have_text("This link no longer works")


def test_a_tenant_is_chosen_by_typing_and_ticks_outlast_a_refresh(visit, file_list, tenant, operator):  # noqa: F811
    page = visit(f"{FILES}?q=txt")
    page.locator("#tenant-filter summary").click()
    page.get_by_label("Find a tenant", exact=True).fill("1042")
    page.locator("#tenant-choices").get_by_text("Padaria Sol").click()
    page.wait_for_url(f"**/?q=txt&tenant={tenant.pk}")

    page.get_by_label("Select b.txt").check()
    deletion.request([File.objects.get(name="d.txt")], operator)
    drain()
    refresh(page)
    expect(page.locator(".action-select")).to_have_count(3)
    expect(page.locator(".action-select:checked:focus")).to_have_attribute("aria-label", "Select b.txt")
    page.get_by_role("button", name="Delete the selected files").click()
    page.get_by_role("button", name="Delete 1 file").click()
    page.wait_for_url(f"**/?q=txt&tenant={tenant.pk}")


def test_the_file_list_fits_a_laptop_in_portuguese(visit, page, live_server, sandbox, tenant, spooled):  # noqa: F811
    sandbox.add_file(tenant.platform_id, "Exportação de clientes.csv", origin="dw", public=True)
    spooled("Metas do ano.csv", b"x")
    drain()
    page.context.add_cookies([{"name": "django_language", "value": "pt-br", "url": live_server.url}])
    page.set_viewport_size({"width": 1280, "height": 800})

    table = visit("/admin/filesrepo/file/").locator(".results")

    expect(table).to_contain_text("Exportação ou Cadastro")
    assert table.evaluate("(box) => box.scrollWidth - box.clientWidth") == 0


def test_busy_file_pages_fit_a_phone_and_pass_axe(visit, page, sandbox, tenant, spooled, operator):  # noqa: F811
    long = "x" * 200
    Tenant.objects.update(name=long)
    sandbox.add_file(tenant.platform_id, long, origin="dw")
    clashed = spooled(f"{long}.csv", b"x")
    sandbox.add_file(tenant.platform_id, clashed.name)
    drain()
    file = File.objects.get(name=long)
    links.sign(file, 600, long, operator)
    visibility.request(file, False, operator)
    spooled(long, b"x", Choice.KEEP_BOTH)
    page.set_viewport_size({"width": 390, "height": 800})

    def check():
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, page.url
        found = Axe().run(page).response["violations"]
        assert [each for each in found if each["impact"] in ("serious", "critical")] == [], page.url

    asks = [url("cancel_all"), url("make_private", file.pk), f"{url('delete')}?file={file.pk}"]
    for address in (*asks, EXPOSURE, clashed.get_absolute_url(), UPLOADS):
        visit(address)
        check()
    visit(files_url(tenant.pk))
    choose(page, [long, clashed.name, "new.txt", "newer.txt"])
    page.locator("[data-question] [data-choice=skip]").first.click()
    wait_for(page.locator("#upload-set").is_visible)
    page.locator("#tenant-filter summary").click()
    expect(page.locator("#tenant-choices a")).to_be_visible()
    check()
