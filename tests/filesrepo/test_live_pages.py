"""Work may end between any two of a page's queries. The page must then keep updating, or already be right."""

import itertools
import re

import pytest
from django.db import connection

from filesrepo import deletion, visibility
from filesrepo.mirror import refreshing
from filesrepo.models import files_url
from tests.onboarding.batches.sheets import customers, start
from tests.support.work import drain, reload, request_tenant

FILES = "/admin/filesrepo/file/"
# What differs between two loads of the same state.
VOLATILE = re.compile(r'(csrf(middlewaretoken" value)?="\w+")|<time.*?</time>')


@pytest.fixture
def begin(sandbox, tenant, spooled, operator):
    """Each way starts some work under a number of its own, and returns the address of a page that follows it."""

    def stored(number):
        upload = spooled(f"{number}.txt", b"x")
        drain()
        return reload(upload).file

    def publish(number):
        visibility.request(file := stored(number), True, operator)
        return file.get_absolute_url()

    def delete(number):
        stored(f"kept-{number}")
        deletion.request([stored(number)], operator)

    def find(number):
        sandbox.add_file(tenant.platform_id, f"{number}.txt", public=True)
        refreshing.request_all(operator)

    def upload(number):
        return spooled(f"{number}.txt", b"x")

    refreshing.request_all(operator)
    drain()
    return {
        "tenant": lambda n: request_tenant(f"Loja {n}", f"loja-{n}", 99).get_absolute_url(),
        "batch": lambda n: start(customers(2, start=2 * n)).get_absolute_url(),
        "tenants": lambda n: request_tenant(f"Loja {n}", f"loja-{n}") and "/admin/onboarding/tenant/",
        "batches": lambda n: start(customers(2, start=2 * n)) and "/admin/batches/batch/",
        "jobs": lambda n: upload(n) and "/admin/jobs/job/",
        "upload": lambda n: upload(n).get_absolute_url(),
        "uploads": lambda n: upload(n) and "/admin/filesrepo/upload/",
        "tenant's files": lambda n: upload(n) and files_url(tenant.pk),
        "tenant's panel": lambda n: upload(n) and tenant.get_absolute_url(),
        "file": publish,
        "deleting": lambda n: delete(n) or FILES,
        "refreshing": lambda n: find(n) or FILES,
        "exposure": lambda n: find(n) or "/admin/filesrepo/exposure/",
    }


@pytest.mark.parametrize(
    "page",
    [
        "tenant",
        "tenants",
        "batch",
        "batches",
        "jobs",
        "upload",
        "uploads",
        "tenant's files",
        "tenant's panel",
        "file",
        "deleting",
        "refreshing",
        "exposure",
    ],
)
def test_a_page_never_stops_on_a_state_that_has_passed(admin_client, begin, page):
    for moment in itertools.count():
        url, queries = begin[page](moment), itertools.count()

        def end_the_work(execute, *query, moment=moment, queries=queries):
            if next(queries) == moment:
                drain()
            return execute(*query)

        with connection.execute_wrapper(end_the_work):
            shown = admin_client.get(url).text
        # A page with no work to follow refreshes less often, or not at all.
        updating = bool(re.search(r'data-live="[12]"', shown))
        if next(queries) <= moment:
            assert updating
            return
        assert updating or VOLATILE.sub("", shown) == VOLATILE.sub("", admin_client.get(url).text), moment
