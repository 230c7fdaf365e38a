import csv
import io

import pytest
from django.contrib.auth.models import Permission, User
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from openpyxl import load_workbook

from onboarding.batches import controls
from onboarding.batches.importing import planning
from onboarding.batches.models import Batch
from onboarding.batches.sheets import reading
from onboarding.models import Agent
from portal.audit.actions import ACTIONS
from portal.audit.models import Event
from portal.audit.trail import Actor
from portal.crypto.models import Draft
from tests.onboarding.batches.sheets import HEADER, as_csv, as_xls, customers, start
from tests.support.work import drain, onboard

pytestmark = pytest.mark.django_db
SECRET = "s3gredo-do-cliente"


def upload(client, data):
    return client.post(reverse("batches:upload"), {"sheet": SimpleUploadedFile("a.csv", data)}, follow=True)


def confirm(client, preview, **options):
    fields = {"digest": preview.context["plan"].digest, **options}
    return client.post(preview.wsgi_request.get_full_path(), fields, follow=True)


def exported(client, url):
    data = b"".join(client.get(url))
    if ".csv" in url:
        return list(csv.reader(io.StringIO(data.decode("utf-8-sig")), delimiter=";"))
    rows = list(load_workbook(io.BytesIO(data)).active)
    assert not [cell for row in rows for cell in row if cell.data_type == "f"]
    return [[cell.value for cell in row] for row in rows]


def test_a_secret_is_in_neither_the_preview_nor_the_database_in_clear(admin_client, retail):
    preview = upload(admin_client, as_csv([[*HEADER, "var:API_KEY"], ["Loja", "1", "Varejo", "dedicated", SECRET]]))

    assert "••••" in preview.text
    assert SECRET not in preview.text
    with connection.cursor() as cursor:
        cursor.execute("SELECT content FROM vault_draft")
        assert SECRET not in cursor.fetchone()[0]


def test_a_large_upload_never_touches_the_disk(admin_client, settings, tmp_path):
    settings.FILE_UPLOAD_TEMP_DIR = str(tmp_path / "absent")
    rows = [[*row, "x" * 10_000] for row in customers(300)]

    assert upload(admin_client, as_csv([[*HEADER, "secret:A"], *rows])).context["plan"].counts["ready"] == 300


@pytest.mark.parametrize(("size", "cause"), [(0, "No header row"), (21 * 2**20, "larger than 20 MB")])
def test_a_refused_file_says_why_and_leaves_no_draft(admin_client, size, cause):
    assert cause in upload(admin_client, bytes(size)).text
    assert not Draft.objects.exists()


def test_confirming_twice_queues_one_batch_and_forgets_the_sheet(admin_client):
    preview = upload(admin_client, as_csv([HEADER, *customers(2)]))

    first, second = confirm(admin_client, preview), confirm(admin_client, preview)

    assert first.context["batch"] == second.context["batch"] == Batch.objects.get()
    assert "sheet" not in Draft.objects.get().content


def test_valid_rows_go_on_only_if_asked(admin_client):
    preview = upload(admin_client, as_csv([HEADER, *customers(150), ["Sem id", "", "default", "dedicated"]]))
    assert preview.context["rows"][0].number == 152

    assert "nothing was queued" in confirm(admin_client, preview).text
    assert confirm(admin_client, preview, valid_only="on").context["batch"].size == 151


def test_a_preview_that_is_no_longer_true_is_shown_again(admin_client, sandbox):
    preview = upload(admin_client, as_csv([HEADER, *customers(2)]))
    onboard("Cliente 0", "c0")

    again = confirm(admin_client, preview)

    assert "Look it over again" in again.text
    assert "Already in the portal." in again.text
    assert not Batch.objects.exists()


def test_a_preview_is_shown_again_if_a_name_now_means_another_agent(admin_client, shared_agent):
    preview = upload(admin_client, as_csv([HEADER, ["Loja", "1", "default", "Nuvem"]]))
    Agent.objects.update(name="Antiga")
    Agent.objects.create(name="Nuvem", token="outro")

    assert "Look it over again" in confirm(admin_client, preview).text


def test_hidden_rows_are_left_out_unless_the_person_includes_them(admin_client, sandbox):
    workbook = as_xls([HEADER, *customers(2)], hidden=[3])
    preview = upload(admin_client, workbook)
    assert "will be left out: 1." in preview.text
    batch = confirm(admin_client, preview).context["batch"]
    drain()
    assert "Hidden in the sheet" in admin_client.get(batch.get_absolute_url()).text
    assert [tenant.external_id for tenant in sandbox.tenants()] == ["c0"]

    confirm(admin_client, admin_client.get(upload(admin_client, workbook).wsgi_request.path + "?hidden=include"))
    drain()

    assert [tenant.external_id for tenant in sandbox.tenants()] == ["c0", "c1"]


def test_a_preview_says_that_it_revives_cancelled_rows(admin_client, sandbox, operator):
    batch = start(customers(3), trial=True)
    controls.cancel(batch, operator)

    assert "before, and will now be created: 2." in upload(admin_client, as_csv([HEADER, *customers(3)])).text


def test_notes_follow_the_language_of_the_reader_and_older_text_stays(admin_client):
    batch = start([*customers(1), ["Sem id"], ["Antiga"]], valid_only=True)
    batch.rows.filter(name="Antiga").update(remarks=None, errors="external_id: As it was stored.")

    page = admin_client.get(batch.get_absolute_url(), headers={"Accept-Language": "pt-br"}).text

    assert "external_id: Este campo é obrigatório. Preencha-o." in page
    assert "As it was stored." in page


def test_an_export_follows_the_chosen_tile(admin_client, sandbox):
    batch = start([*customers(1), *customers(1, start=1, template="id:99")])
    drain()
    url = reverse("batches:results_csv", args=[batch.pk]) + "?show=failed"

    assert f'href="{url}"' in admin_client.get(batch.get_absolute_url() + "?show=failed&p=1").text
    assert [row[3] for row in exported(admin_client, url)] == ["external_id", "c1"]


@pytest.mark.database
def test_every_column_of_the_list_sorts_both_ways(admin_client, sandbox, operator):
    start(customers(1), actor=Actor.system(User.objects.create(username="aaa")))
    start(customers(2, start=1, template="id:99"), actor=operator, trial=True)
    drain()

    def order(column):
        listing = admin_client.get(reverse("admin:batches_batch_changelist"), {"o": column})
        return [batch.size for batch in listing.context["cl"].result_list]

    assert [(order(f"{column}"), order(f"-{column}")) for column in range(6)] == [([1, 2], [2, 1])] * 6


def test_the_list_groups_the_thousands_of_a_size(admin_client):
    Batch.objects.filter(pk=start(customers(1)).pk).update(size=1500)

    listing = admin_client.get(reverse("admin:batches_batch_changelist"), headers={"accept-language": "pt-BR"})

    assert ">1.500<" in listing.text


def test_a_viewer_has_no_buttons_and_cannot_press_them(client):
    batch, viewer = start(customers(1)), User.objects.create(username="vera", is_staff=True)
    viewer.user_permissions.add(Permission.objects.get(codename="view_batch"))
    client.force_login(viewer)
    page = client.get(batch.get_absolute_url()).text

    assert "Cliente 0" in page
    for url in (reverse(f"batches:{name}", args=[batch.pk]) for name in ("pause", "resume", "retry", "cancel")):
        assert url not in page
        assert client.post(url).status_code == 403


@pytest.mark.database
def test_the_batch_page_makes_no_query_per_row(admin_client):
    def queries(batch):
        with CaptureQueriesContext(connection) as made:
            assert "Cliente" in admin_client.get(batch.get_absolute_url()).text
        return len(made)

    small, large = start(customers(1)), start(customers(60, start=1))
    queries(small)

    assert queries(small) == queries(large)


def test_the_list_shows_that_a_finished_batch_needs_a_person(admin_client, sandbox):
    start([*customers(1), *customers(2, start=1, template="id:99")])
    drain()

    [batch] = admin_client.get(reverse("admin:batches_batch_changelist")).context["cl"].result_list

    assert (batch.state, batch.failed) == (Batch.State.FINISHED, 2)


def test_a_ready_workbook_can_be_filled_in_and_imported(admin_client, retail, shared_agent):
    book = load_workbook(io.BytesIO(b"".join(admin_client.get(reverse("batches:workbook", args=[retail.pk])))))
    sheet = book.active
    lists = [rule.formula1.split("!")[1] for rule in sheet.data_validations.dataValidation if rule.type == "list"]
    offered = [[cell.value for cell in book["Lists"][cells.replace("$", "")][0]] for cells in lists]
    assert offered == [["Varejo"], ["dedicated", "Nuvem"], ["yes", "no"], ["yes", "no"]]
    assert {sheet.column_dimensions[cell.column_letter].number_format for cell in sheet[1]} == {"@"}

    sheet.append(["Loja", "007", None, "Varejo", "Nuvem", "yes", SECRET])
    book.save(file := io.BytesIO())

    [line] = planning.plan(reading.read(file.getvalue())).lines
    assert (line.remarks, line.request.external_id, line.request.variables[0].key) == ([], "007", "API_KEY")


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_results_export_with_no_secret_and_no_formula(admin_client, sandbox, kind):
    rows = [["=SOMA(A1)", "007", "default", "dedicated", SECRET], ["Sem id", "", "default", "dedicated", SECRET]]
    batch = start(rows, "secret:SENHA", valid_only=True)
    drain()

    _header, done, left_out = exported(admin_client, reverse(f"batches:results_{kind}", args=[batch.pk]))

    assert done[2:5] == ["'=SOMA(A1)" if kind == "csv" else "=SOMA(A1)", "007", "Provisioned"]
    assert left_out[1:3] == ["Not imported", "Sem id"]
    assert SECRET not in str([done, left_out])
    assert ACTIONS[Event.objects.latest("pk").action].exposes


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_the_tenant_export_follows_the_search_and_the_filters(admin_client, sandbox, kind):
    for name, external_id, template in [("Pão Bom", "1", 13), ("Pão Ruim", "2", 99), ("Ótica", "3", 13)]:
        onboard(name, external_id, template)
    url = reverse(f"batches:tenants_{kind}") + "?q=pao&state__exact=provisioned"
    listing = admin_client.get(reverse("admin:onboarding_tenant_changelist") + "?q=pao&state__exact=provisioned")

    assert url.replace("&", "&amp;") in listing.text
    assert [row[0] for row in exported(admin_client, url)] == ["Name", "Pão Bom"]
    assert ACTIONS[Event.objects.latest("pk").action].exposes


def test_a_preview_with_a_bad_header_promises_no_tenant(admin_client):
    preview = upload(admin_client, as_csv([[*HEADER, "telefone"], *customers(2)]))

    assert preview.context["plan"].counts["ready"] == 0
    assert preview.text.count("Header to mend") == 2 and "To create" not in preview.text


def test_the_cancel_page_has_one_button_that_says_cancel(admin_client):
    page = admin_client.get(reverse("batches:cancel", args=[start(customers(2)).pk])).text

    assert ">Go back<" in page and ">Cancel<" not in page
