"""Measure kafkalite beside Apache Kafka, print a table and write build/bench.json."""

import argparse
import sys

from benchmarks import report
from benchmarks.harness import Bench
from benchmarks.rows import ROWS
from tests.apache import jars


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; all by default")
    parser.add_argument("--runs", type=int, default=3, help="turns that each side takes (default: 3)")
    parser.add_argument(
        "--side", choices=report.SIDES, help="measure one side; keep the other's last figures"
    )
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the work, for a smoke run")
    parser.add_argument("--warm-up", type=float, default=20, help="seconds for Kafka's JIT (default: 20)")
    options = parser.parse_intermixed_args()
    if unknown := [row for row in options.rows if row not in ROWS]:
        parser.error(f"no row named {', '.join(unknown)}; choose from {', '.join(ROWS)}")
    if options.runs < 1 or not options.scale > 0:
        parser.error("--runs and --scale must be above zero")

    rows = {row: parts for row, parts in ROWS.items() if row in (options.rows or ROWS)}
    if options.side != "ours":
        jars.classpath(*jars.KAFKA)  # a download is no part of Kafka's start
    bench = Bench(rows, options.runs, options.scale, options.warm_up * options.scale)
    try:
        bench.run([options.side] if options.side else report.SIDES)
    finally:
        results = report.save(bench.samples, list(ROWS))
        print(report.table([result for result in results if result["row"] in rows]))
    if bench.failures:
        sys.exit("\n".join(f"Failed: {failure}" for failure in bench.failures))


main()
