"""The file calls, made with a Tenant Token."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any
from urllib.parse import quote, unquote

from pydantic import AfterValidator, AwareDatetime, Field

from . import storage
from .api import Api
from .errors import Cause, Refusal, UnknownOutcome
from .shapes import UNSTORABLE, Id, Shape

MAX_FILE_BYTES = 2**31 - 1
# The route's limit is given as "~1 GB", and may cut a file without saying so. This is the smaller reading.
MAX_REPLACEMENT_BYTES = 10**9
MIN_LINK_SECONDS, MAX_LINK_SECONDS = 60, 7 * 86400
# PostgreSQL cannot index much more.
MAX_NAME_LENGTH = 600
PAGE_SIZE = 200
# Rows that one page shares with the next, in case the list shifts between them.
OVERLAP = 4
STRAY_PERCENT = re.compile("%(?![0-9A-Fa-f]{2})")


class UnreadableAnswer(UnknownOutcome):
    """The platform answered, but did not say what we need to know about this file."""


def encode_address(address: str) -> str:
    """Percent-encode a file's address, which ends in its name and has no query. What is encoded stays as it is."""
    return quote(STRAY_PERCENT.sub("%25", address), safe="%/:@[]!$&'()*+,;=")


SecretUrl = Annotated[str, Field(repr=False, pattern=r"^(https://|http://(127\.0\.0\.1|localhost|\[::1\])[:/])")]
PlausibleTime = Annotated[
    AwareDatetime, Field(gt=datetime(2000, 1, 1, tzinfo=UTC), lt=datetime(3000, 1, 1, tzinfo=UTC))
]


class Named(Shape):
    file_name: Annotated[str, Field(strict=True, min_length=1, max_length=MAX_NAME_LENGTH)] | None = None
    url: Annotated[str, Field(pattern="^https?://"), AfterValidator(encode_address)] | None = None

    @property
    def likely_name(self) -> str:
        """The name, or else the one in the address, `/f/{id}/{file_name}`. Empty if neither can be read."""
        if self.file_name:
            return self.file_name
        return UNSTORABLE.sub("\ufffd", unquote((self.url or "").rpartition("/")[2]))[:MAX_NAME_LENGTH]


class File(Named):
    """Any field but the id is None if the platform left it out, or it cannot be read."""

    id: Id
    # Null in a reservation that is not confirmed.
    file_size: Annotated[int, Field(ge=0, lt=2**48)] | None = None
    mime: Annotated[str, Field(max_length=255)] | None = None
    origin: Annotated[str, Field(strict=True, min_length=1, max_length=20)] | None = None
    public: bool | None = None
    criado_em: PlausibleTime | None = None
    uploader: Annotated[str, Field(max_length=255)] | None = None


class RawPage(Shape):
    rows: list[Any]
    total: int | None = None


@dataclass(frozen=True)
class FilePage:
    rows: list[File]
    # The records with no readable id: place in the listing -> name, which may be empty.
    unidentified: dict[int, str]
    total: int | None

    @property
    def count(self) -> int:
        return len(self.rows) + len(self.unidentified)

    @property
    def hides_names(self) -> bool:
        return not all(self.unidentified.values()) or not all(file.likely_name for file in self.rows)


class Stored(Shape):
    id: Id


class Reservation(Stored):
    url: SecretUrl = Field(alias="uploadUrl")


class Signed(Shape):
    url: SecretUrl


def _read_file(data: Any, file_id: str) -> File:
    """The record, if it is this file's."""
    for file in File.read_each([data]):
        if file.id == file_id:
            return file
    raise UnreadableAnswer("the answer is not about this file")


@dataclass(frozen=True)
class Files:
    api: Api
    timeout: float = 30

    def _call(self, method: str, *path: str, **options: Any) -> Any:
        route = "/".join(["/tenant/files", *(quote(part, safe="") for part in path)])
        return self.api.call(method, route, **{"timeout": self.timeout, **options})["data"]

    def page(self, *, offset: int = 0, limit: int = PAGE_SIZE, timeout: float | None = None) -> FilePage:
        params = {"limit": limit, "offset": offset}
        raw = RawPage.read(self._call("GET", params=params, timeout=timeout or self.timeout))
        rows, unidentified = [], {}
        for place, row in enumerate(raw.rows, offset):
            try:
                rows.append(File.read(row))
            except UnknownOutcome:
                unidentified[place] = next((each.likely_name for each in Named.read_each([row])), "")
        return FilePage(rows, unidentified, raw.total if raw.total is None or raw.total >= len(raw.rows) else None)

    def pages(self) -> Iterator[tuple[FilePage, bool]]:
        """Yield the pages, newest first, each with whether it is the last. A file may come twice."""
        offset, before = 0, FilePage([], {}, None)
        while True:
            page = self.page(offset=offset)
            if page.hides_names or (not page.count and offset < (page.total or 0)):
                # A name that is missed looks free, so such a page is believed only the second time.
                page = self.page(offset=offset)
            if page.total is None:
                removed, last = 0, {file.id for file in page.rows} <= {file.id for file in before.rows}
            else:
                removed, last = (before.total or 0) - page.total, not page.count or offset + page.count >= page.total
            before = page
            if offset and removed > OVERLAP:
                # Deletions have pulled unread rows back past this offset.
                offset = max(offset - removed, 0)
                continue
            yield page, last
            if last:
                return
            offset += max(page.count - OVERLAP, 1)

    def get(self, file_id: str) -> File | None:
        """Fetch one file. None only on the platform's own word: a proxy's 404 is an error like any other."""
        try:
            return _read_file(self._call("GET", file_id), file_id)
        except Refusal as refusal:
            if refusal.cause is Cause.NO_FILE:
                return None
            raise

    def presign(self, name: str, mime: str) -> Reservation:
        return Reservation.read(self._call("POST", "presign", json={"file_name": name, "mime": mime}))

    def confirm(self, file_id: str, mime: str) -> File:
        return _read_file(self._call("POST", "confirm", json={"id": file_id, "mime": mime}), file_id)

    def overwrite(self, name: str, mime: str, content: storage.Content) -> str | None:
        """Replace the content of whichever file has this name. Returns its id, if the answer gives one."""
        kind, body = storage.as_form(name, mime, content)
        waits = {"timeout": storage.ANSWER_TIMEOUT, "send_timeout": storage.SEND_TIMEOUT}
        data = self._call("POST", "upload", data=body, headers={"Content-Type": kind}, **waits)
        return next((stored.id for stored in Stored.read_each([data])), None)

    def set_public(self, file_id: str, public: bool) -> None:
        """Change the visibility. The platform may toggle rather than set, so read the file before and after."""
        self._call("PATCH", file_id, json={"public": public}, fresh=True)

    def sign(self, file_id: str, seconds: int) -> str:
        if not MIN_LINK_SECONDS <= seconds <= MAX_LINK_SECONDS:
            raise ValueError("The platform would silently clamp this lifetime")
        url = Signed.read(self._call("POST", file_id, "sign", json={"ttl": seconds}, fresh=True)).url
        # The name may hold a "?" or a "#" of its own, so the query begins at the last "?".
        address, _mark, query = url.rpartition("?")
        if not address or ("/f/" in address and f"/f/{file_id}/" not in unquote(address)):
            raise UnreadableAnswer("the answer holds no signed link to this file")
        return f"{encode_address(address)}?{query}"

    def delete(self, file_id: str) -> None:
        """Delete a file. One that is already gone counts as deleted."""
        try:
            self._call("DELETE", file_id)
        except Refusal as refusal:
            if refusal.cause is not Cause.NO_FILE:
                raise
