"""The trigram index must find exactly what reading every name would."""

import random

import pytest
from django.core.management import call_command
from django.db import connection, models
from django.utils import timezone

from filesrepo import search
from filesrepo.models import File
from portal.core.text import fold

pytestmark = pytest.mark.database
PIECES = [
    "a",
    "B",
    "ção",
    "É",
    "12",
    "3",
    " ",
    "-",
    ".",
    '"',
    "'",
    "%",
    "_",
    "\\",
    "*",
    "(",
    "OR",
    "NOT",
    "^",
    "日本",
    "😀",
]


def make(tenant, names):
    facts = {"tenant": tenant, "size": 1, "created_at": timezone.now()}
    files = [File(platform_id=n, name=name, search_text=fold(name), **facts) for n, name in enumerate(names)]
    return File.objects.bulk_create(files)


def found(client, term):
    return {file.pk for file in client.get("/admin/filesrepo/file/", {"q": term}).context["cl"].result_list}


@pytest.mark.parametrize("few", [3, search.MAX_CANDIDATES])
def test_a_search_finds_what_a_scan_would_after_renames_and_deletions(admin_client, tenant, monkeypatch, few):
    monkeypatch.setattr(search, "MAX_CANDIDATES", few)
    dice = random.Random(few)
    names = ["".join(dice.choices(PIECES, k=8)) for _ in range(60)]
    files = make(tenant, names[:45])
    for file, name in zip(files, names[45:], strict=False):
        File.objects.filter(pk=file.pk).update(name=name, search_text=fold(name))
    File.objects.filter(pk__in=[file.pk for file in files[-10:]]).delete()

    for name in names:
        term = name[(start := dice.randrange(5)) : start + dice.randint(2, 7)]
        matching = {f.pk for f in File.objects.all() if all(word in fold(f.name) for word in fold(term).split())}
        assert found(admin_client, term) == matching, term
    if connection.vendor == "sqlite":
        # Raises if the index differs from the table, as it would once a migration had dropped its triggers.
        connection.cursor().execute("INSERT INTO file_trigrams (file_trigrams, rank) VALUES ('integrity-check', 1)")


@pytest.mark.parametrize("few", [2, search.MAX_CANDIDATES])
def test_a_number_is_found_only_as_it_was_punctuated(admin_client, tenant, monkeypatch, few):
    monkeypatch.setattr(search, "MAX_CANDIDATES", few)
    wanted, *_others = make(tenant, ["cpf 529.982.247-25.pdf", "247-982-529.pdf", "529.982.247-26.pdf", "52998224725"])

    assert found(admin_client, "529.982.247-25") == {wanted.pk}
    assert admin_client.get("/admin/search/", {"q": "529.982.247-25"}).context["files"]["rows"] == [wanted]


def test_only_a_rare_word_has_few_candidates(tenant, monkeypatch):
    monkeypatch.setattr(search, "MAX_CANDIDATES", 3)
    files = make(tenant, ["Vendas março.csv", "Vendas abril.csv", "Vendas maio.csv"])

    assert search.few_candidates("MARCO") == [files[0].pk]
    assert (search.few_candidates("junho"), search.few_candidates("vendas")) == ([], None)


@pytest.mark.django_db(transaction=True)
def test_migrating_mends_the_index_after_the_table_was_rebuilt(admin_client, tenant):
    removed, renamed = make(tenant, ["removed.csv", "before.csv"])
    field, wider = File._meta.get_field("origin"), models.CharField(max_length=30)
    wider.set_attributes_from_name("origin")
    with connection.schema_editor() as editor:
        editor.alter_field(File, field, wider)
        editor.alter_field(File, wider, field)
    removed.delete()
    File.objects.filter(pk=renamed.pk).update(search_text="after.csv")

    call_command("migrate", verbosity=0)

    [added] = make(tenant, ["added.csv"])
    candidates = [search.few_candidates(word) for word in ("removed", "before", "after", "added")]
    assert candidates == [[], [], [renamed.pk], [added.pk]]
