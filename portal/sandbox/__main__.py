import argparse
from pathlib import Path

from .server import serve


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m portal.sandbox", description="Run a local stand-in for HorusBI.")
    parser.add_argument("--dir", type=Path, required=True, help="where its state is kept")
    parser.add_argument("--port", type=int, default=0, help="default: the last one used, or any free one")
    parser.add_argument("--apply-seconds", type=float, default=3.0, help="how long a template takes to apply")
    arguments = parser.parse_args()
    try:
        serve(arguments.dir, arguments.port, arguments.apply_seconds)
    except (OSError, OverflowError) as error:
        parser.exit(1, f"The sandbox cannot start: {error}\n")


if __name__ == "__main__":
    main()
