"""Runs clients against five brokers and three ZooKeeper nodes under faults, and checks the history."""

import argparse
import faulthandler
import logging
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

from kafkalite import Admin
from tests.system.chaos.loopback import Loopback
from tests.system.chaos.namespaces import Namespaces
from tests.system.chaos.rounds import Round


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.system.chaos", description=__doc__)
    parser.add_argument("--faults", type=positive, default=100, help="how many must fire (100)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="fixes choices, not timing")
    parser.add_argument("--round", type=positive, default=25, help="faults between two checks (25)")
    parser.add_argument("--namespaces", action="store_true", help="cut real links with nftables; needs root")
    return parser.parse_args()


def run(arguments, site, directory, totals):
    started_s = time.monotonic()
    with Admin(site.grpc_servers) as admin:
        for number, done in enumerate(range(0, arguments.faults, arguments.round)):
            faults = min(arguments.round, arguments.faults - done)
            counted = Round(site, admin, number, arguments.seed).run(faults, directory / "history.json")
            for title, counts in counted.items():
                totals[title] += counts
            print(f"{done + faults} faults checked after {time.monotonic() - started_s:.0f} s", flush=True)


def main():
    arguments, totals = parse_arguments(), defaultdict(Counter)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory = Path(tempfile.mkdtemp(prefix="kafkalite-chaos-"))
    print(f"Seed {arguments.seed}, in {directory}", flush=True)
    logging.basicConfig(
        filename=directory / "run.log", level=logging.INFO, format="%(asctime)s %(threadName)s %(message)s"
    )
    has_failed = False
    with ExitStack() as resources:
        try:
            site = (Namespaces if arguments.namespaces else Loopback)(resources, directory)
            run(arguments, site, directory, totals)
        except SystemExit:
            shutil.rmtree(directory)
            raise
        except (Exception, KeyboardInterrupt):
            has_failed = True
            traceback.print_exc()
            with (directory / "threads.txt").open("w") as file:
                faulthandler.dump_traceback(file)
    for title, counts in totals.items():
        kinds = ", ".join(f"{kind} {count:,}" for kind, count in sorted(counts.items()) if kind != "all")
        print(f"{title}: {counts.total():,}" + (kinds and f" ({kinds})"))
    if has_failed:
        print(f"FAILED with seed {arguments.seed}. The logs, data and history are in {directory}", flush=True)
        os._exit(1)  # clients may be left waiting for a cluster that is gone
    shutil.rmtree(directory)
    print("Nothing was lost, repeated or reordered")


if __name__ == "__main__":
    sys.exit(main())
