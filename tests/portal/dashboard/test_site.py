"""`admin.site.register` and the menu."""

from importlib import reload

import pytest
from allauth.account.models import EmailAddress
from allauth.mfa.models import Authenticator
from bs4 import BeautifulSoup
from django.contrib import admin
from django.contrib.auth.models import Group, User
from django.urls import clear_url_caches, reverse

from portal import urls
from portal.accounts import groups
from portal.accounts.admin import GroupAdmin, PersonAdmin
from portal.accounts.models import CacheEntry
from portal.dashboard import menu

LIST = "/admin/access/cacheentry/"
FORM = {"cache_key": "first", "value": "one", "expires_0": "2030-01-01", "expires_1": "12:00"}


def reload_urls():
    reload(urls)
    clear_url_caches()


@pytest.fixture(params=[None, admin.ModelAdmin], ids=["no class", "Django's class"])
def registered(request, monkeypatch):
    """A model that the portal does not list, registered as a newcomer would."""
    monkeypatch.setattr(CacheEntry, "get_absolute_url", lambda row: "/", raising=False)
    admin.site.register(CacheEntry, request.param)
    reload_urls()
    yield
    admin.site.unregister(CacheEntry)
    reload_urls()


def soup_of(client, url):
    answer = client.get(url)
    assert answer.status_code == 200, url
    return BeautifulSoup(answer.text, "html.parser")


def texts(soup, selector):
    return [each.text for each in soup.select(selector)]


def test_a_registered_model_is_listed_added_changed_and_deleted(registered, admin_client):
    empty = soup_of(admin_client, LIST)
    assert texts(empty, "nav [aria-current]") == ["Settings", "Cache entrys"]
    assert empty.select_one(".empty h2").text == "Nothing so far"
    assert soup_of(admin_client, empty.select_one(".heading a.primary")["href"]).select("[name=cache_key]")

    admin_client.post(f"{LIST}add/", FORM)
    change = soup_of(admin_client, LIST).select_one("tbody th a")["href"]
    admin_client.post(change, FORM | {"value": "two"})
    assert CacheEntry.objects.get().value == "two"

    delete = soup_of(admin_client, change).select_one(".deletelink")["href"]
    assert soup_of(admin_client, delete).select(".sidebar")
    admin_client.post(delete, {"post": "yes"})
    assert not CacheEntry.objects.exists()


def test_a_registered_model_needs_its_permission(registered, person, signed_in):
    viewer = signed_in(person("ana", "Viewer"))

    assert viewer.get(LIST).status_code == 403
    assert LIST not in viewer.get("/admin/").text


def test_the_libraries_own_pages_stay_out():
    assert not any(map(admin.site.is_registered, (Authenticator, EmailAddress)))
    assert isinstance(admin.site.get_model_admin(User), PersonAdmin)
    assert isinstance(admin.site.get_model_admin(Group), GroupAdmin)


def test_each_page_of_the_menu_marks_its_entry_and_its_tab(admin_client):
    entries = {str(entry.pages[0].label): entry.pages for entry in menu.DAILY} | {"Settings": menu.SETTINGS}

    for label, pages in entries.items():
        for page in pages:
            soup = soup_of(admin_client, reverse(page.url_name))
            assert texts(soup, ".sidebar nav a") == list(entries)
            assert texts(soup, ".sidebar [aria-current]") == [label]
            assert texts(soup, ".tabs [aria-current]") == ([page.label] if len(pages) > 1 else [])


def test_a_page_below_a_tab_names_the_entry_in_its_breadcrumbs(admin_client):
    soup = soup_of(admin_client, reverse("admin:onboarding_template_add"))

    assert texts(soup, ".crumbs a") == ["Settings", "Templates"]
    assert not soup.select(".tabs")
    assert texts(soup_of(admin_client, reverse("batches:upload")), ".crumbs a") == ["Batches"]


def test_a_stock_form_has_no_colons_after_its_labels(admin_client):
    labels = texts(soup_of(admin_client, reverse("admin:onboarding_template_add")), ".form-row label")

    assert labels[0] == "Name"
    assert [label for label in labels if label.endswith(":")] == []


def test_an_entry_leads_to_the_first_page_that_the_person_may_open(person, signed_in):
    groups.grant(Group.objects.create(name="Installers"), {"onboarding.view_agent"})

    links = soup_of(signed_in(person("ana", "Installers")), "/admin/").select(".sidebar nav a")

    assert [link.text for link in links] == ["Worklist", "Tenants", "Reports", "Settings"]
    assert links[-1]["href"] == reverse("admin:onboarding_agent_changelist")
