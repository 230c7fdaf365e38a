"""The file calls, made with a Tenant Token."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote

from pydantic import AwareDatetime, Field

from . import storage
from .api import Api
from .errors import Cause, Refusal
from .shapes import Shape

LARGEST_FILE = 2**31 - 1
# The route's limit is given as "~1 GB", and may cut a file without saying so. This is the smaller reading.
LARGEST_REPLACEMENT = 10**9
SHORTEST_LINK, LONGEST_LINK = 60, 7 * 86400
PAGE_SIZE = 200
# Rows that one page shares with the next, in case the list shifts between them.
OVERLAP = 4

SecretUrl = Annotated[str, Field(repr=False, pattern=r"^(https://|http://(127\.0\.0\.1|localhost|\[::1\])[:/])")]


class File(Shape):
    id: str = Field(max_length=64)
    file_name: str
    file_size: int | None
    mime: str | None = None
    origin: str
    public: bool
    criado_em: AwareDatetime
    url: str
    uploader: str | None = None


class FilePage(Shape):
    rows: list[File]
    total: int


class Stored(Shape):
    id: str = Field(max_length=64)


class Reservation(Stored):
    url: SecretUrl = Field(alias="uploadUrl")


class Signed(Shape):
    url: SecretUrl


@dataclass(frozen=True)
class Files:
    api: Api
    timeout: float = 30

    def _call(self, method: str, *path: str, **options: Any) -> Any:
        route = "/".join(["/tenant/files", *(quote(part, safe="") for part in path)])
        return self.api.call(method, route, **{"timeout": self.timeout, **options})["data"]

    def page(self, *, offset: int = 0, limit: int = PAGE_SIZE, timeout: float | None = None) -> FilePage:
        params = {"limit": limit, "offset": offset}
        return FilePage.read(self._call("GET", params=params, timeout=timeout or self.timeout))

    def pages(self) -> Iterator[tuple[FilePage, bool]]:
        """Newest first, each with whether it is the last. A file may come twice."""
        offset, total = 0, 0
        while True:
            page = self.page(offset=offset)
            removed, total = total - page.total, page.total
            if offset and removed > OVERLAP:
                # Deletions have pulled unread rows back past this offset.
                offset = max(offset - removed, 0)
                continue
            last = not page.rows or offset + len(page.rows) >= total
            yield page, last
            if last:
                return
            offset += max(len(page.rows) - OVERLAP, 1)

    def get(self, file_id: str) -> File | None:
        """None only on the platform's own word: a proxy's 404 is an error like any other."""
        try:
            return File.read(self._call("GET", file_id))
        except Refusal as refusal:
            if refusal.cause is Cause.NO_FILE:
                return None
            raise

    def presign(self, name: str, mime: str) -> Reservation:
        return Reservation.read(self._call("POST", "presign", json={"file_name": name, "mime": mime}))

    def confirm(self, file_id: str, mime: str) -> File:
        return File.read(self._call("POST", "confirm", json={"id": file_id, "mime": mime}))

    def overwrite(self, name: str, mime: str, content: storage.Content) -> str:
        """Replace the content of whichever file has this name, and return its id."""
        kind, body = storage.as_form(name, mime, content)
        waits = {"timeout": storage.ANSWER_TIMEOUT, "send_timeout": storage.SEND_TIMEOUT}
        return Stored.read(self._call("POST", "upload", data=body, headers={"Content-Type": kind}, **waits)).id

    def set_public(self, file_id: str, public: bool) -> None:
        """It may toggle rather than set: read the file before and after."""
        self._call("PATCH", file_id, json={"public": public}, fresh=True)

    def sign(self, file_id: str, seconds: int) -> str:
        if not SHORTEST_LINK <= seconds <= LONGEST_LINK:
            raise ValueError("The platform would silently clamp this lifetime")
        return Signed.read(self._call("POST", file_id, "sign", json={"ttl": seconds}, fresh=True)).url

    def delete(self, file_id: str) -> None:
        """A file that is already gone counts as deleted."""
        try:
            self._call("DELETE", file_id)
        except Refusal as refusal:
            if refusal.cause is not Cause.NO_FILE:
                raise
