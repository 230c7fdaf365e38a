"""The same database, broker and web server as the product gets, so that only the design differs."""

import os
from pathlib import Path

import environ

HOME = Path.cwd()
SECRET_KEY = "only-for-benchmarks"
ALLOWED_HOSTS = ["127.0.0.1"]
ROOT_URLCONF = "benchmarks.baseline.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
MEDIA_ROOT = HOME / "media"
FILE_UPLOAD_TEMP_DIR = HOME
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True
INSTALLED_APPS = [
    *(f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "sessions", "messages", "staticfiles")),
    "benchmarks.baseline",
]
MIDDLEWARE = [
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
PROCESSORS = [
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
    "django.contrib.messages.context_processors.messages",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": PROCESSORS},
    }
]
DATABASES = {"default": environ.Env().db(default=f"sqlite:///{HOME}/baseline.sqlite3") | {"CONN_MAX_AGE": 300}}
if "DATABASE_URL" not in os.environ:
    DATABASES["default"]["OPTIONS"] = {
        "transaction_mode": "IMMEDIATE",
        "timeout": 30,
        "init_command": "PRAGMA journal_mode=WAL",
    }

CELERY_TASK_IGNORE_RESULT = True
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_BROKER_URL = os.environ.get("REDIS_URL", "filesystem://localhost")
if "REDIS_URL" not in os.environ:
    (HOME / "broker").mkdir(exist_ok=True)
    CELERY_WORKER_PREFETCH_MULTIPLIER = 0
    CELERY_BROKER_TRANSPORT_OPTIONS = {
        "data_folder_in": HOME / "broker",
        "data_folder_out": HOME / "broker",
        "polling_interval": 0.025,
    }
