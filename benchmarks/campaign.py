"""Run the fault campaign at full size. The tests run a short one."""

import argparse
import contextlib
import sys
import tempfile
import time

from tests.campaign.run import campaign
from tests.support.servers import Postgres, Redis
from tests.support.stack import Stack


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenants", type=int, default=1000)
    parser.add_argument("--uploads", type=int, default=200)
    parser.add_argument("--outage", type=int, default=420, help="seconds for which the platform is down")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--stack", choices=["embedded", "production"], action="append")
    options = vars(parser.parse_args())
    failed = False
    for name in options.pop("stack") or ["production", "embedded"]:
        with contextlib.ExitStack() as servers:
            env, redis, postgres, began = {}, None, None, time.monotonic()
            if name == "production":
                redis, postgres = servers.enter_context(Redis()), servers.enter_context(Postgres())
                env = {"REDIS_URL": redis.url, "DATABASE_URL": postgres.new_database()}
            stack = servers.enter_context(Stack(servers.enter_context(tempfile.TemporaryDirectory()), **env))
            faults, story = campaign(stack, redis, postgres, **options)
            print(f"\n{name}, {options}, {time.monotonic() - began:.0f} s")
            for label, number in (faults | story).items():
                print(f"  {number:>6}  {label}")
            if any(faults.values()):
                failed = True
                print(stack.log.read_text()[-5000:])
    sys.exit(failed)


if __name__ == "__main__":
    main()
