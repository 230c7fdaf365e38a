"""Sending a file's bytes: to a presigned URL, or inside a form."""

import itertools
import re
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from .errors import NotSent, Refusal, UnknownOutcome
from .transport import exchange

# requests applies its connect time-out to every send.
SEND_TIMEOUT = 60
ANSWER_TIMEOUT = 120
PASSING = {"RequestTimeout", "ExpiredToken", "IncompleteBody", "SlowDown", "OperationAborted"}


@dataclass(frozen=True)
class Content:
    """Blocks with a known total. Without a length they would go chunked, which S3 refuses."""

    size: int
    blocks: Iterable[bytes | memoryview]

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[bytes | memoryview]:
        return iter(self.blocks)


def put(url: str, mime: str, content: Content) -> None:
    """Send the bytes to a presigned URL. `mime` is part of its signature, so it must be the one presigned."""
    waits: dict[str, Any] = {"timeout": ANSWER_TIMEOUT, "send_timeout": SEND_TIMEOUT}
    try:
        answer = exchange("PUT", url, token=None, headers={"Content-Type": mime}, data=content or b"", **waits)
    except (NotSent, UnknownOutcome) as error:
        # Or the reader would look for the fault at the API's host.
        raise type(error)(f"storage: {error.message}") from None
    if 200 <= answer.status < 300:
        return
    # Only the code is kept: the rest of an S3 error quotes the signature.
    found = re.search(rb"<Code>(\w{1,60})</Code>", answer.body)
    code = found[1].decode() if found else ""
    if b"has expired" in answer.body:
        raise UnknownOutcome("storage: the upload URL expired")
    message = f"storage: HTTP {answer.status} {code}".strip()
    if code and code not in PASSING and 400 <= answer.status < 500:
        raise Refusal(message, answer.status)
    raise UnknownOutcome(message)


def as_form(name: str, mime: str, content: Content) -> tuple[str, Content]:
    """A multipart body and its type. The name goes first, as a field: Node reads a part's headers as latin1."""
    boundary = secrets.token_hex(24)
    head = (
        f'--{boundary}\r\nContent-Disposition: form-data; name="filename"\r\n\r\n{name}\r\n'
        f'--{boundary}\r\nContent-Disposition: form-data; name="file"; filename="file"\r\n'
        f"Content-Type: {mime}\r\n\r\n"
    ).encode()
    tail = f"\r\n--{boundary}--\r\n".encode()
    body = Content(len(head) + content.size + len(tail), itertools.chain([head], content, [tail]))
    return f"multipart/form-data; boundary={boundary}", body
