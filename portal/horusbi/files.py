"""The file calls, made with a Tenant Token."""

from dataclasses import dataclass
from datetime import datetime

from .shapes import Shape
from .transport import Api


class File(Shape):
    id: str
    file_name: str
    file_size: int | None
    mime: str | None = None
    origin: str
    public: bool
    criado_em: datetime
    url: str
    uploader: str | None = None


class FilePage(Shape):
    rows: list[File]
    total: int


@dataclass(frozen=True)
class Files:
    api: Api

    def page(self, *, offset: int = 0, limit: int = 200, timeout: float = 30) -> FilePage:
        params = {"limit": limit, "offset": offset}
        return FilePage.read(self.api.call("GET", "/tenant/files", params=params, timeout=timeout)["data"])
