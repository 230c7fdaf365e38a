"""Every setting that an operator may change is listed in docs/settings.md."""

import sqlite3
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import django_stubs_ext
from django.core.exceptions import ImproperlyConfigured

from portal import environment as env
from portal.sandbox.catalogue import CLIENT_TOKEN as SANDBOX_TOKEN

django_stubs_ext.monkeypatch()
env.load_files()

PACKAGE_DIR = Path(__file__).resolve().parent
ADDRESS = "an https:// address (http:// only on 127.0.0.1)"
ENCODED = "with any punctuation in the password percent-encoded"

# The platform

_token = env.read("HORUSBI_CLIENT_TOKEN", env.token, "the token alone, with no spaces or accents")
SANDBOX = _token is None
HORUSBI_CLIENT_TOKEN = _token or SANDBOX_TOKEN
HORUSBI_API_URL = env.read(
    "HORUSBI_API_URL", env.web_address, ADDRESS, None if SANDBOX else "https://api.horusbi.com.br/v1"
)
if SANDBOX and HORUSBI_API_URL and urlsplit(HORUSBI_API_URL).hostname not in env.LOOPBACK:
    raise ImproperlyConfigured("HORUSBI_API_URL is set but HORUSBI_CLIENT_TOKEN is not. Set both, or neither.")
HORUSBI_APPLY_TIMEOUT = 180

# Data

_root = env.private_folder(env.read("PORTAL_DATA_DIR", Path, "a folder", Path("var")).expanduser().resolve())
DATA_DIR = env.private_folder(_root / "sandbox") if SANDBOX else _root
SANDBOX_DIR = _root / "sandbox" / "platform"
SPOOL_DIR = env.read("PORTAL_SPOOL_DIR", Path, "a folder", DATA_DIR / "spool").resolve()

_signing_key = env.read("PORTAL_SECRET_KEY", env.signing_key, "at least 50 random characters")
SECRET_KEY = _signing_key or env.stored_signing_key(DATA_DIR / "signing.key")
ENCRYPTION_KEYS = env.read("PORTAL_ENCRYPTION_KEYS", str, "text")
ENCRYPTION_KEYS_FILE = DATA_DIR / "encryption.keys"

_database: dict[str, Any] = env.read(
    "DATABASE_URL",
    env.database,
    f"like postgres://user:password@host:5432/name, {ENCODED}",
    {"ENGINE": "django.db.backends.sqlite3", "NAME": str(DATA_DIR / "portal.sqlite3")},
)
_options: dict[str, Any]
if "sqlite" in _database["ENGINE"]:
    # An older one does not return the ids of rows that are inserted together.
    if sqlite3.sqlite_version_info < (3, 35):
        raise ImproperlyConfigured("This Python's SQLite is older than 3.35. Install a newer one, or use PostgreSQL.")
    _database |= {"CONN_MAX_AGE": 300}
    _options = {
        "transaction_mode": "IMMEDIATE",
        "timeout": 30,
        # FULL: an attempt recorded before its call must survive a power cut.
        # secure_delete: what is erased must not linger in free pages.
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA mmap_size=1073741824; "
        "PRAGMA secure_delete=ON",
    }
else:
    # A server-side cursor outlives its transaction, which PgBouncer's transaction mode does not allow.
    _database |= {"ENGINE": "portal.core.postgres", "DISABLE_SERVER_SIDE_CURSORS": True}
    _options = {"connect_timeout": 5}
DATABASES = {"default": _database | {"OPTIONS": _options | _database.get("OPTIONS", {})}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

# Work

REDIS_URL = env.read("REDIS_URL", env.redis_address, f"like redis://:password@host:6379/0, {ENCODED}")
CREATE_CONCURRENCY = env.number("PORTAL_CREATE_CONCURRENCY", 8, 1, 64)
WORKER_THREADS = {"tenants": 32, "batches": CREATE_CONCURRENCY, "uploads": 64, "housekeeping": 24}
JOB_LEASE_SECONDS = 15

# The web

DEBUG = False
PORTAL_URL = env.read("PORTAL_URL", env.origin, f"{ADDRESS} with no path")
CUSTOMER_URL = env.read("PORTAL_CUSTOMER_URL", env.origin, f"{ADDRESS} with no path")
if CUSTOMER_URL and CUSTOMER_URL == PORTAL_URL:
    raise ImproperlyConfigured("PORTAL_CUSTOMER_URL must differ from PORTAL_URL. Unset it to serve both on one host.")
ALLOWED_HOSTS = ["127.0.0.1", "localhost", *(str(urlsplit(url).hostname) for url in (PORTAL_URL, CUSTOMER_URL) if url)]
# Where `up` notes its address, for the links that commands print.
ADDRESS_FILE = DATA_DIR / "address"
ROOT_URLCONF = "portal.urls"
METRICS_TOKEN = env.read("PORTAL_METRICS_TOKEN", env.long_token, "at least 32 random characters, with no spaces")
API_REQUESTS_PER_MINUTE = env.number("PORTAL_API_RATE", 3000, 1, 1_000_000)
TRUSTED_PROXIES: list[Any] = env.read("PORTAL_PROXIES", env.networks, "like 127.0.0.1,10.0.0.0/24", [])

if any(url and url.startswith("https:") for url in (PORTAL_URL, CUSTOMER_URL)):
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
if PORTAL_URL and PORTAL_URL.startswith("https:"):
    CSRF_TRUSTED_ORIGINS = [PORTAL_URL]
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    SECURE_SSL_HOST = urlsplit(PORTAL_URL).netloc
    SECURE_REDIRECT_EXEMPT = ["^healthz$", "^metrics$"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    # These two ask for HSTS on subdomains and in browsers' preload lists. Only the domain's owner can decide that.
    SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]

# BodyLimit sets the limit instead, view by view.
DATA_UPLOAD_MAX_MEMORY_SIZE = None
DATA_UPLOAD_MAX_NUMBER_FIELDS = 2000
DATA_UPLOAD_MAX_NUMBER_FILES = 1
# Only sheets come as file parts. They hold secrets, so they never touch a temporary file.
FILE_UPLOAD_HANDLERS = ["django.core.files.uploadhandler.MemoryFileUploadHandler"]
FILE_UPLOAD_MAX_MEMORY_SIZE = 24 * 2**20

INSTALLED_APPS = [
    # First, so that its commands replace Django's of the same name.
    "portal.ops",
    "portal.dashboard",
    "portal.api",
    "portal.api.webhooks",
    "portal.customer",
    "filesrepo",
    "onboarding",
    "onboarding.batches",
    "portal.jobs",
    "portal.upstream",
    "portal.audit",
    "portal.crypto",
    "portal.ui",
    "portal.dashboard.apps.PortalAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django.forms",
    "django_htmx",
    "allauth",
    "allauth.account",
    "allauth.mfa",
    # Last, so that every permission exists by the time that it fills the groups.
    "portal.accounts",
]

MIDDLEWARE = [
    "portal.dashboard.health.HealthCheckFirst",
    "portal.accounts.middleware.ClientAddress",
    "portal.customer.middleware.customer_site",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "portal.api.middleware.api_site",
    "portal.accounts.middleware.BodyLimit",
    "portal.ui.submissions.SubmitOnce",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "portal.ui.middleware.live_refreshes",
    "portal.ui.middleware.whole_page_redirects",
    "allauth.account.middleware.AccountMiddleware",
    "portal.accounts.middleware.SessionGuard",
]

CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": ["'self'"],
        "base-uri": ["'none'"],
        "form-action": ["'self'"],
        "frame-ancestors": ["'none'"],
        "object-src": ["'none'"],
    }
}

# Signing in

LOGIN_URL = LOGOUT_REDIRECT_URL = "account_login"
LOGIN_REDIRECT_URL = "admin:index"
AUTHENTICATION_BACKENDS = ["portal.accounts.adapters.StaffBackend"]
REQUIRE_TOTP = not SANDBOX
SESSION_COOKIE_AGE = env.number("PORTAL_SESSION_HOURS", 12, 1, 720) * 3600
SESSION_IDLE_SECONDS = env.number("PORTAL_IDLE_MINUTES", 60, 5, 43_200) * 60
SESSION_SERIALIZER = "portal.accounts.adapters.EncryptedSession"

# Attempts are counted in the database, which every host shares and which is there when Redis is not.
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "access_cacheentry",
        "OPTIONS": {"MAX_ENTRIES": 100_000},
    }
}
ACCOUNT_RATE_LIMITS = {"login": "120/m/ip", "login_failed": "20/5m/ip,5/5m/key"}
ACCOUNT_ADAPTER = "portal.accounts.adapters.AccountAdapter"
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_REAUTHENTICATION_METHODS = ["password"]
ACCOUNT_SESSION_REMEMBER = False
MFA_ADAPTER = "portal.accounts.adapters.MfaAdapter"
MFA_ALLOW_UNVERIFIED_EMAIL = True
MFA_RECOVERY_CODES_SHOW_ONCE = True
MFA_TOTP_ISSUER = "Horus Portal (sandbox)" if SANDBOX else "Horus Portal"
MFA_TOTP_TOLERANCE = 1

SSO_ISSUER = env.read(
    "PORTAL_SSO_ISSUER", env.issuer, f"your own company's issuer, as {ADDRESS}; not common, organizations or consumers"
)
SSO_CLIENT_ID = env.read("PORTAL_SSO_CLIENT_ID", env.token, "the id alone, with no spaces")
SSO_CLIENT_SECRET = env.read("PORTAL_SSO_CLIENT_SECRET", env.token, "the secret alone, with no spaces")
SSO_DOMAIN = env.read("PORTAL_SSO_DOMAIN", str.lower, "a domain")
PASSWORD_USERS: list[str] = env.read("PORTAL_PASSWORD_USERS", lambda text: text.replace(",", " ").split(), "names", [])
if any(_sso := (SSO_ISSUER, SSO_CLIENT_ID, SSO_CLIENT_SECRET)) or SSO_DOMAIN or PASSWORD_USERS:
    if not all(_sso):
        raise ImproperlyConfigured(
            "Single sign-on needs PORTAL_SSO_ISSUER, PORTAL_SSO_CLIENT_ID and PORTAL_SSO_CLIENT_SECRET. "
            "Set all three, or none of them and neither PORTAL_SSO_DOMAIN nor PORTAL_PASSWORD_USERS."
        )
    if urlsplit(str(SSO_ISSUER)).hostname == "accounts.google.com" and not SSO_DOMAIN:
        raise ImproperlyConfigured("Google signs in every company's people. Set PORTAL_SSO_DOMAIN to your own domain.")
    INSTALLED_APPS[-1:-1] = ["allauth.socialaccount", "allauth.socialaccount.providers.openid_connect"]
    SOCIALACCOUNT_ADAPTER = "portal.accounts.sso_views.SsoAdapter"

AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 12}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
    {"NAME": "django.contrib.auth.password_validation.UserAttributeSimilarityValidator"},
]

# Pages

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        # A wheel carries the templates inside the package; a checkout has them beside it.
        "DIRS": [
            PACKAGE_DIR / "templates" if (PACKAGE_DIR / "templates").is_dir() else PACKAGE_DIR.parent / "templates"
        ],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "portal.dashboard.context_processors.context",
            ],
            "builtins": ["django.templatetags.i18n", "django.templatetags.static", "portal.ui.tags"],
        },
    }
]
FORM_RENDERER = "portal.ui.forms.Renderer"

STATIC_URL = "/static/"
# Served straight from the packages, so there is no collectstatic step.
WHITENOISE_USE_FINDERS = True

LANGUAGE_CODE = "en"
LANGUAGES = [("en", "English"), ("pt-br", "Português")]
LANGUAGE_COOKIE_AGE = 365 * 24 * 3600
LOCALE_PATHS = [PACKAGE_DIR / "locale"]
TIME_ZONE = env.read("PORTAL_TIME_ZONE", env.time_zone, "a zone name such as America/Sao_Paulo", "America/Sao_Paulo")

# Mail and logs

_mail = env.read("EMAIL_URL", env.mail, f"like smtp+tls://user:password@host:587, {ENCODED}")
SEND_MAIL = _mail is not None
globals().update(_mail or {})
EMAIL_TIMEOUT = 20
DEFAULT_FROM_EMAIL = env.read("EMAIL_FROM", str, "an address", "Horus Portal <no-reply@localhost>")

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": "portal.core.logs.JsonFormatter"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    # No handlers of Django's own: its error mails would carry request data.
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},
        "gunicorn.error": {"handlers": [], "propagate": True},
        "portal": {"level": "INFO"},
    },
}
