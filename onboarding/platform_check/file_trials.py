"""Trials of the file calls, on one small file that the check makes under a name of its own."""

from onboarding.platform_check.tenant_trials import Results
from portal import horusbi
from portal.horusbi import storage
from portal.horusbi.files import MIN_LINK_SECONDS, Files
from portal.horusbi.transport import exchange

MIME = "text/plain"
FIRST, SECOND = b"A trial by Horus Portal.\n", b"A second trial by Horus Portal.\n"


def file_name(mark: str) -> str:
    return f"verificação #{mark}.txt"


class FileTrials:
    def __init__(self, files: Files, mark: str) -> None:
        """`mark` is random, so that no file of the tenant's can have the name."""
        self.files, self.mark, self.name = files, mark, file_name(mark)

    def calls(self) -> Results:
        files = self.files
        reservation = files.presign(self.name, MIME)
        storage.put(reservation.url, MIME, storage.Content(len(FIRST), [FIRST]))
        file_id = files.confirm(reservation.id, MIME).id
        # So that the report has the shape of a listed file, even for a tenant that has none.
        files.page(limit=1)
        try:
            yield "confirm_repeats", files.confirm(file_id, MIME).id == file_id
        except horusbi.Refusal:
            yield "confirm_repeats", False
        # Nothing is sent to it, and the platform clears an unused reservation away.
        yield "presign_makes_new_file", files.presign(self.name, MIME).id != file_id

        link = files.sign(file_id, 5 * MIN_LINK_SECONDS)
        yield "link_opens", (link_opens := _download(link) == FIRST)
        files.set_public(file_id, False)
        yield "patch_sets", (stayed_private := not self._is_public(file_id))
        if stayed_private:
            files.set_public(file_id, True)

        was_public = self._is_public(file_id)
        files.overwrite(self.name, MIME, storage.Content(len(SECOND), [SECOND]))
        replaced = files.get(file_id)
        in_place = replaced and (replaced.file_name, replaced.file_size) == (self.name, len(SECOND))
        yield "replace_keeps_id", bool(in_place)
        if was_public:
            yield "replace_keeps_public", self._is_public(file_id)
        # A public file opens whatever the link's token.
        if self._is_public(file_id):
            files.set_public(file_id, False)
        if link_opens:
            yield "replace_keeps_links", _download(link) == SECOND

        files.delete(file_id)
        try:
            files.delete(file_id)
            yield "delete_repeats", files.get(file_id) is None
        except horusbi.Refusal:
            yield "delete_repeats", False

    def clean_up(self) -> None:
        """Delete whatever this check has stored, in this attempt or an earlier one."""
        listed = [file for page, _last in self.files.pages() for file in page.rows]
        for file_id in {file.id for file in listed if self.mark in file.likely_name}:
            self.files.delete(file_id)

    def _is_public(self, file_id: str) -> bool:
        file = self.files.get(file_id)
        return bool(file and file.public)


def _download(url: str) -> bytes | None:
    answer = exchange("GET", url, token=None, timeout=30)
    return answer.body if answer.status == 200 else None
