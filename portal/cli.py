import importlib
import os
import sys

from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line


def main() -> None:
    module = os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")
    try:
        # Django would hide a bad setting behind "unknown command".
        importlib.import_module(module)
        execute_from_command_line()
    except ImproperlyConfigured as problem:
        sys.exit(f"Error: {problem}")
    except KeyboardInterrupt:
        sys.exit(130)
