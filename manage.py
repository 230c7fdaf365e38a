#!/usr/bin/env python3
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    # Run by hand in a checkout, use the environment that scripts/start made.
    venv = Path(__file__).resolve().parent / ".venv"
    if sys.prefix == sys.base_prefix and (venv / "bin/python").exists():
        os.execv(venv / "bin/python", [str(venv / "bin/python"), *sys.argv])

    from portal.cli import main

    main()
