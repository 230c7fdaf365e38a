"""Measures the product beside a plain baseline, and prints a Markdown table. Linux only; needs about 10 GB of disk.

python -m benchmarks [--stack embedded|production] [NAME...]
"""

import argparse
import sys
from collections import defaultdict

from benchmarks import crowds, pages, refreshing, rollouts, tenants, transfers
from benchmarks.rig import Rig, hardware

BENCHMARKS = {
    each.__name__: each
    for each in [*tenants.ALL, *transfers.ALL, *crowds.ALL, *refreshing.ALL, *rollouts.ALL, *pages.ALL]
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--stack", choices=["embedded", "production"], action="append")
    options = parser.parse_args()
    if unknown := set(options.names) - BENCHMARKS.keys():
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    stacks, table = options.stack or ["embedded", "production"], defaultdict(dict)
    for name in options.names or BENCHMARKS:
        for stack in stacks:
            with Rig(stack) as rig:
                for figure in BENCHMARKS[name](rig):
                    table[figure.label, figure.target][stack] = figure
                    print(f"{stack}: {figure.label}: {figure}", file=sys.stderr, flush=True)

    print(f"{hardware()}\n\n| Measure | Target | {' | '.join(stacks)} |\n|---|---|{'---|' * len(stacks)}")
    for (label, target), figures in table.items():
        print(f"| {label} | {target} | {' | '.join(str(figures.get(stack, '')) for stack in stacks)} |")


main()
