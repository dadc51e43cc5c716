"""Puts local brokers under load, prints what it measures, and fails if a bound is passed. It needs Linux."""

import argparse
import resource
import sys
import traceback

import tests.system.load.neighbours
import tests.system.load.refusals
import tests.system.load.throttling  # noqa: F401 - each adds its trials
from tests.system.load.soak import soak
from tests.system.load.trials import TRIALS


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.system.load", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"soak, or some of: {', '.join(TRIALS)}")
    parser.add_argument("--minutes", type=float, default=20, help="of the soak")
    arguments = parser.parse_args()
    if arguments.names == ["soak"]:
        sys.exit("\n".join(soak(arguments.minutes)) or None)
    for name in set(arguments.names) - TRIALS.keys():
        parser.error(f"there is no trial {name}")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    failed = []
    for name in arguments.names or TRIALS:
        try:
            print(f"{name}: {TRIALS[name]()}", flush=True)
        except Exception:
            print(f"{name} FAILED: {traceback.format_exc(-3)}", flush=True)
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else None)


main()
