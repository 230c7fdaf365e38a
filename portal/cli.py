import atexit
import gc
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, execute_from_command_line
from django.db import OperationalError

from portal import __version__
from portal.core import logs
from portal.core.redaction import redact


@contextmanager
def starting(exit_code: int = 1) -> Iterator[None]:
    """Loads the settings, and turns whatever an operator must mend into one line."""
    # By default the collector runs several times in every page and job, and ever longer as a sheet is read.
    gc.set_threshold(20_000)
    try:
        # Django would hide a bad setting behind "unknown command".
        importlib.import_module(os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings"))
        logs.capture_uncaught()
        yield
        return
    except (ImproperlyConfigured, CommandError) as error:
        problem = str(error)
    except OperationalError as error:
        problem = f"The database does not answer ({redact(str(error).splitlines()[0])}). Check DATABASE_URL."
    print(f"Error: {problem}", file=sys.stderr)
    sys.exit(exit_code)


def main() -> None:
    if sys.argv[1:] in (["--version"], ["version"]):
        # Django would answer with its own.
        print(__version__)
        return
    # Names have accents, whatever the locale says.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    # Skips Python's last garbage collection, a quarter of a short command's time. Code must close its own files.
    atexit.register(gc.freeze)
    try:
        with starting():
            execute_from_command_line()
    except KeyboardInterrupt:
        sys.exit(130)
