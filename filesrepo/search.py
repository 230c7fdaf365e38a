"""Finds a rare name among every tenant's files from the trigram index, without reading them all."""

from django.db import connection

from filesrepo.models import File
from portal.ui.admin import containing, search_words

FEW = 1000


def few_candidates(term: str) -> list[int] | None:
    """Ids that include every match. None if there are so many that reading the newest files finds a page sooner."""
    quoted = ['"{}"'.format(word.replace('"', '""')) for word in search_words(term) if len(word) >= 3]
    if quoted and connection.vendor == "sqlite":
        with connection.cursor() as cursor:
            cursor.execute("SELECT rowid FROM file_trigrams(%s) LIMIT %s", [" ".join(quoted), FEW])
            ids = [pk for (pk,) in cursor.fetchall()]
    else:
        # PostgreSQL uses its index unasked.
        ids = list(containing(File.objects.all(), term).values_list("pk", flat=True)[:FEW])
    return ids if len(ids) < FEW else None
