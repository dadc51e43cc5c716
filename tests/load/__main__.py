"""Puts local brokers under load, prints what it measures, and fails if a bound is passed."""

import argparse
import sys

from tests.load.soak import soak


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.load", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--minutes", type=float, default=20, help="of the soak")
    arguments = parser.parse_args()
    sys.exit("\n".join(soak(arguments.minutes)) or None)


main()
