"""What every list does: its columns sort both ways, and a page that has gone keeps the search."""

from urllib.parse import urljoin

import pytest
from bs4 import BeautifulSoup
from django.contrib import admin
from django.urls import reverse

from onboarding.models import Template, Tenant

TEMPLATES = "/admin/onboarding/template/"


def soup_of(client, url):
    answer = client.get(url)
    assert answer.status_code == 200, url
    return BeautifulSoup(answer.text, "html.parser")


def press_heading(client, url, column):
    url = urljoin(url, soup_of(client, url).select_one(f"th.{column} a")["href"])
    return url, soup_of(client, url)


def test_every_sortable_column_sorts_both_ways_and_says_so(portal_url, admin_client):
    lists = [
        reverse(f"admin:{each._meta.app_label}_{each._meta.model_name}_changelist") for each in admin.site._registry
    ]
    columns = [(url, th["class"][0]) for url in lists for th in soup_of(admin_client, url).select("th:has(a.sort)")]

    for url, column in columns:
        once, first = press_heading(admin_client, url, column)
        _twice, second = press_heading(admin_client, once, column)
        marked = {(th["class"][0], th["aria-sort"]) for soup in (first, second) for th in soup.select("[aria-sort]")}
        assert marked == {(column, "ascending"), (column, "descending")}, url

    assert len({url for url, _column in columns}) >= 6


def test_sorting_reverses_the_rows_and_keeps_the_search(admin_client):
    for name in ("Loja B", "Loja A", "Outro"):
        Template.objects.create(name=name, platform_template="11")

    _url, page = press_heading(admin_client, f"{TEMPLATES}?q=loja", "column-name")

    assert [row.text for row in page.select("tbody th")] == ["Loja B", "Loja A"]


def test_a_page_past_the_end_shows_the_last_one(admin_client):
    for number in range(51):
        Template.objects.create(name=f"Loja {number:02}", platform_template="11")

    assert [row.text for row in soup_of(admin_client, f"{TEMPLATES}?q=loja&p=3").select("tbody th")] == ["Loja 50"]


def test_a_list_numbers_its_pages_and_its_links_keep_the_search(admin_client):
    for number in range(51):
        Template.objects.create(name=f"Loja {number:02}", platform_template="11")

    links = soup_of(admin_client, f"{TEMPLATES}?q=loja&p=2").select_one("nav.paginator")

    assert links.text.split() == ["51", "results", "1", "2"]
    assert links.select_one("[aria-current]").text == "2"
    assert [link["href"] for link in links.select("a")] == ["?p=1&q=loja"]


@pytest.mark.database
@pytest.mark.parametrize(("query", "numbers"), [("o=1&p=2", [50, 51]), ("o=-1&p=2", [1, 0]), ("p=9", [1, 0])])
def test_a_later_page_of_tenants_keeps_the_order(admin_client, query, numbers):
    for number in range(52):
        Tenant.objects.create(name=f"Loja {number:02}", external_id=str(number))

    rows = soup_of(admin_client, f"/admin/onboarding/tenant/?{query}").select("tbody th")

    assert [row.text for row in rows] == [f"Loja {number:02}" for number in numbers]
