"""Finding one tenant in a paged listing: in one call where its place is known, and rightly whatever the paging."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from django.utils import timezone

from onboarding.models import Tenant
from onboarding.services import lookup, variables
from onboarding.services.validation import VariableInput
from tests.support.work import drain, onboard

pytestmark = [pytest.mark.django_db, pytest.mark.database]


def row(number, external_id=None):
    return {"id": number, "nome": f"Loja {number}", "external_id": external_id or f"x{number}"}


def paged(rows, offset, limit):
    return {"rows": rows[offset : offset + limit], "total": len(rows)}


STEADY = {
    "oldest first": paged,
    "newest first": lambda rows, offset, limit: paged(rows[::-1], offset, limit),
    "capped": lambda rows, offset, limit: paged(rows, offset, 40),
    "no total": lambda rows, offset, limit: {"rows": rows[offset : offset + limit]},
    "bare pages": lambda rows, offset, limit: rows[offset : offset + limit],
    "bare and whole": lambda rows, offset, limit: rows,
    "ignores the limit": lambda rows, offset, limit: paged(rows, offset, len(rows)),
    "ignores both": lambda rows, offset, limit: paged(rows, 0, len(rows)),
}


@pytest.fixture
def platform(settings):
    """A listing of 650 tenants, paged in ways that the sandbox does not have."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            query = {name: int(value) for name, value in parse_qsl(urlsplit(self.path).query)}
            server.calls += 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"data": server.page(server.rows, **query)}).encode())

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.rows, server.page, server.calls = [row(number) for number in range(1, 651)], paged, 0
        settings.HORUSBI_API_URL = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def find(platform, number):
    """The name that is found, and how many calls that took."""
    before, found = platform.calls, lookup.find(str(number), f"x{number}")
    return found and found.name, platform.calls - before


@pytest.mark.parametrize(("first", "newest_first"), [("2026-05-04T12:00:01Z", False), ("2026-05-05T12:00:00Z", True)])
def test_creation_times_give_the_order_only_if_they_are_well_apart(platform, first, newest_first):
    platform.rows[0]["criado_em"], platform.rows[-1]["criado_em"] = first, "2026-05-04T12:00:00Z"

    assert lookup.listing().newest_first == newest_first


@pytest.mark.parametrize("paging", STEADY)
def test_one_call_finds_a_tenant_though_some_have_come_and_gone(platform, paging):
    platform.page = STEADY[paging]
    lookup.listing()
    platform.rows = platform.rows[10:] + [row(number) for number in range(651, 661)]

    for number in (11, 200, 401, 650, 660):
        assert find(platform, number) == (f"Loja {number}", 1)


@pytest.mark.parametrize("paging", ["oldest first", "newest first"])
def test_tenants_that_the_portal_made_since_the_listing_are_allowed_for(platform, paging):
    platform.page, new = STEADY[paging], range(651, 1100)
    lookup.listing()
    platform.rows += map(row, new)
    Tenant.objects.bulk_create(Tenant(platform_id=number, provisioned_at=timezone.now()) for number in new)

    for number in (1, 400, 651, 900, 1099):
        assert find(platform, number) == (f"Loja {number}", 1)


def test_a_tenant_that_has_moved_far_is_searched_for_once(platform):
    lookup.listing()
    del platform.rows[:150]

    assert [find(platform, number) for number in (400, 400, 600)] == [("Loja 400", 4), ("Loja 400", 1), ("Loja 600", 1)]


def test_an_order_that_keeps_changing_loses_no_tenant(platform):
    shuffle = random.Random(1).shuffle
    for number in range(1, 651, 130):
        shuffle(platform.rows)
        assert find(platform, number)[0] == f"Loja {number}"


def test_only_the_whole_listing_says_that_a_tenant_is_gone_or_is_another_customer(platform):
    lookup.listing()
    platform.rows[299:301] = [row(301, "another")]

    assert [find(platform, 300), find(platform, 301)] == [(None, 5), (None, 5)]


def test_an_id_that_is_listed_twice_is_not_found_until_that_is_mended(platform):
    platform.rows.append(row(5, "another"))
    lookup.listing()
    platform.rows.insert(310, row(300, "another"))
    assert (find(platform, 5)[0], find(platform, 300)[0]) == (None, None)

    platform.rows.pop()
    assert find(platform, 5)[0] == "Loja 5"


def test_a_change_of_variables_takes_four_calls_and_reads_afresh_before_it_sends(sandbox, operator):
    sandbox.configure(list_paged=True)
    for number in range(201):
        sandbox.add_tenant(f"Loja {number}", template_id=None)
    lookup.listing()
    tenant = onboard(template=12, variables={"DB_HOST": "a", "DB_USER": "b"})
    before = len(sandbox.calls())

    variables.request_read(tenant, operator)
    drain()
    variables.request_change(tenant, [VariableInput("DB_HOST", "new", False)], [], operator)
    drain()

    assert [call.route.split()[0] for call in sandbox.calls()[before:]] == ["GET", "GET", "PUT", "GET"]
    assert tenant.variables.get(key="DB_HOST").value == "new"
