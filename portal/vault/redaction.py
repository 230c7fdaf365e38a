"""The last line of defence for text on its way to a log, a timeline or an audit event."""

import re

from django.conf import settings

PATTERNS = re.compile(
    r"""(?ix)
      (?P<bearer> Bearer\s+ ) [!-~]+
    | (?P<query> [?&] (?: token | X-Amz-[\w-]+ | Signature ) = ) [^\s&"']+
    | (?P<password> ://[^\s:/@]*: ) [^\s@]+ (?=@)
    | (?P<field> ["'] (?: token | value | password | uploadUrl ) ["'] \s*:\s* ["'] ) (?: \\. | [^"'\\] )*
    """
)


def redact(text: str) -> str:
    text = text.replace(settings.HORUSBI_CLIENT_TOKEN, "•••")
    return PATTERNS.sub(lambda match: f"{match[match.lastgroup or 0]}•••", text)
