"""Learns the platform's word for "done", which its documentation does not give."""

from onboarding.models import StatusWord
from portal import horusbi


def note_created(remote: horusbi.Tenant) -> None:
    """Remember the status of a tenant whose creation has just succeeded."""
    if remote.status and not means_done(remote):
        StatusWord.objects.bulk_create(
            [StatusWord(word=remote.status, platform_id=remote.id)],
            update_conflicts=True,
            update_fields=["platform_id"],
            unique_fields=["word"],
        )


def awaits_confirmation(remote: horusbi.Tenant) -> bool:
    return not remote.done and StatusWord.objects.filter(word=remote.status, confirmed=False).exists()


def confirm(listing: list[horusbi.Tenant]) -> None:
    """A word that its tenant still has in a later read was no passing stage."""
    statuses = {remote.id: remote.status for remote in listing}
    for candidate in list(StatusWord.objects.filter(confirmed=False)):
        if statuses.get(candidate.platform_id) == candidate.word:
            StatusWord.objects.filter(pk=candidate.pk).update(confirmed=True)


def means_done(remote: horusbi.Tenant) -> bool:
    return remote.done or StatusWord.objects.filter(word=remote.status, confirmed=True).exists()
