"""The product's settings, cut off from the developer's environment and `.env`."""

import atexit
import os
import shutil
import tempfile
from contextlib import chdir

_folder = tempfile.mkdtemp(prefix="horus-tests-")
atexit.register(shutil.rmtree, _folder, ignore_errors=True)
for _name in list(os.environ):
    if _name.startswith(("PORTAL_", "HORUSBI_", "EMAIL_")) or _name in ("DATABASE_URL", "REDIS_URL"):
        del os.environ[_name]
os.environ["PORTAL_SETTINGS_FILE"] = os.devnull
os.environ["DATABASE_URL"] = os.environ.get("TEST_DATABASE_URL", "")
os.environ["REDIS_URL"] = os.environ.get("TEST_REDIS_URL", "")
os.environ["PORTAL_ENCRYPTION_KEYS"] = "dGVzdHMtb25seS10ZXN0cy1vbmx5LXRlc3RzLW9ubHk="

with chdir(_folder):
    from portal.settings import *  # noqa: F403
    from portal.settings import DATABASES

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
if not os.environ["DATABASE_URL"]:
    # On disk, as in the product, so that threads can share it.
    DATABASES["default"]["TEST"] = {"NAME": f"{_folder}/test.sqlite3"}
