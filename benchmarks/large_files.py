"""The 2 GB cases: the largest file, one byte more, and memory meanwhile. Needs about 7 GB of free disk.

python -m benchmarks.large_files
"""

import hashlib
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from portal.horusbi.files import MAX_FILE_BYTES
from tests.support.servers import wait_for
from tests.support.stack import Stack
from tests.support.uploads import Sender, add_tenants, stored

MAX_GROWTH_MB = 50


def make_file(path, size):
    """Mostly holes, with random bytes every megabyte so that a misplaced block changes the digest."""
    with path.open("wb") as out:
        for position in range(0, size, 2**20):
            out.seek(position)
            out.write(os.urandom(64))
        out.truncate(size)
    return path


def memory_mb(processes):
    return sum(process.memory_info().rss for process in processes) / 1e6


def measure(folder):
    with Stack(folder / "portal") as stack:
        [(tenant, theirs)] = add_tenants(stack.up(), "large")
        sender, sandbox = Sender(stack), stack.sandbox

        too_large = make_file(folder / "too-large.bin", MAX_FILE_BYTES + 1)
        refused = sender.offer(tenant, too_large.name, MAX_FILE_BYTES + 1).status_code == 413
        refused &= "2,147,483,647" in stack.manage("upload", "large", too_large).stderr
        refused &= not sandbox.calls("POST /tenant/files/presign") and not list(stack.data.rglob("*.upload"))

        # So that what is loaded on first use does not count as growth.
        sender.send(tenant, "warm-up.bin", b"x")
        stored(sandbox, theirs, "warm-up.bin")
        largest, processes = make_file(folder / "largest.bin", MAX_FILE_BYTES), stack.family()
        before = peak = memory_mb(processes)

        def upload():
            with largest.open("rb") as source:
                sender.resume(sender.create(tenant, largest.name, MAX_FILE_BYTES), source)
            wait_for(lambda: not list(stack.data.rglob("*.upload")), 600, "the spool to empty")

        began = time.monotonic()
        with ThreadPoolExecutor(1) as pool:
            sending = pool.submit(upload)
            while not sending.done():
                peak = max(peak, memory_mb(processes))
                time.sleep(0.05)
            sending.result()
        seconds = time.monotonic() - began

        with largest.open("rb") as source:
            intact = hashlib.file_digest(source, "sha256").hexdigest() == stored(sandbox, theirs, largest.name).sha256
    return {
        "largest_file_intact": intact,
        "one_byte_more_refused": refused,
        "memory_growth_mb": round(peak - before, 1),
        "seconds": round(seconds, 1),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="horus-large-") as scratch:
        found = measure(Path(scratch))
    print(json.dumps(found, indent=2))
    passed = found["largest_file_intact"] and found["one_byte_more_refused"]
    sys.exit(0 if passed and found["memory_growth_mb"] < MAX_GROWTH_MB else 1)
