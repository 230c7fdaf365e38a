"""What every sandbox holds from the start. These tokens open nothing but the sandbox."""

CLIENT_TOKEN = "sandbox-client-token"
SHARED_AGENT_TOKEN = "sandbox-shared-agent-token"
SHARED_AGENT_ID = 1

API_TEMPLATE = 11
DATABASE_TEMPLATE = 12
DEFAULT_TEMPLATE = 13
BROKEN_TEMPLATE = 66
FLAKY_TEMPLATE = 67
FOREIGN_TEMPLATE = 99

# This client's templates, and the variables that each one reads.
TEMPLATES: dict[int, tuple[str, ...]] = {
    API_TEMPLATE: ("API_KEY", "CNPJ_EMPRESA"),
    DATABASE_TEMPLATE: ("DB_HOST", "DB_USER", "DB_PASSWORD"),
    DEFAULT_TEMPLATE: (),
    BROKEN_TEMPLATE: (),
    FLAKY_TEMPLATE: (),
}

PRODUCT_LINE = 7
EMPTY_PRODUCT_LINE = 8
CURRENT_VERSIONS: dict[int, int | None] = {PRODUCT_LINE: API_TEMPLATE, EMPTY_PRODUCT_LINE: None}

FOREIGN_TENANT_NAME = "Acme"
DEFAULT_DOMAIN = "dataviz.horusbi.com.br"
