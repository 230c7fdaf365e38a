"""Three things can go wrong with a call: it was refused, it certainly was not sent, or nobody knows."""

from enum import StrEnum


class Cause(StrEnum):
    NAME = "name"
    AGENT = "agent"
    VARIABLES = "variables"
    REPEATED_KEY = "repeated_key"
    TEMPLATE = "template"
    BOTH_TEMPLATES = "both_templates"
    PRODUCT_LINE = "product_line"
    AGENT_OFFLINE = "agent_offline"
    NOT_UPLOADED = "not_uploaded"
    NO_FILE = "no_file"
    TOO_LARGE = "too_large"
    WRITEBACK = "writeback"
    OTHER = "other"


# The first prefix that matches wins.
DOCUMENTED = {
    "Nome do Tenant indisponível para uso": Cause.NAME,
    "Token inválido!": Cause.AGENT,
    "Invalid development_variables format": Cause.VARIABLES,
    "Duplicated development_variables key": Cause.REPEATED_KEY,
    "Template not found": Cause.TEMPLATE,
    "Envie templateId ou templateGroupId": Cause.BOTH_TEMPLATES,
    "Linha de Produto não encontrada": Cause.PRODUCT_LINE,
    "Arquivo não encontrado no storage": Cause.NOT_UPLOADED,
    "Arquivo não encontrado": Cause.NO_FILE,
    "Arquivo excede o limite": Cause.TOO_LARGE,
    "Arquivo ainda referenciado por um Cadastro": Cause.WRITEBACK,
}


def cause_of(message: str) -> Cause:
    if "AGENT_OFFLINE" in message:
        return Cause.AGENT_OFFLINE
    return next((cause for prefix, cause in DOCUMENTED.items() if message.startswith(prefix)), Cause.OTHER)


class PlatformError(Exception):
    """A failed call. Its message holds no token, secret value or signed URL."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message


class NotSent(PlatformError):
    """The platform certainly did nothing, so the call is safe to repeat."""


class RateLimited(NotSent):
    def __init__(self, retry_after: float | None) -> None:
        super().__init__("HTTP 429")
        self.retry_after = retry_after


class UnknownOutcome(PlatformError):
    """The platform may have done all, part or none of the work."""

    retry_after: float | None = None
    # The platform itself answered, and not a gateway, so whatever it did is finished.
    over = False


class Refusal(PlatformError):
    def __init__(self, message: str, status: int, cause: Cause = Cause.OTHER) -> None:
        super().__init__(message)
        self.status = status
        self.cause = cause

    @property
    def created_nothing(self) -> bool:
        """Whether no tenant was made. One is written before its agent and template, so most refusals leave doubt."""
        return self.cause in (Cause.NAME, Cause.VARIABLES, Cause.REPEATED_KEY, Cause.BOTH_TEMPLATES)


class Redirected(Refusal):
    """A redirect, which is never followed: it would turn a POST into a GET, and could carry the token elsewhere."""


class Unauthorized(Refusal):
    created_nothing = True

    def __init__(self, message: str, *, tenant_token: bool) -> None:
        super().__init__(message, 401)
        self.tenant_token = tenant_token
