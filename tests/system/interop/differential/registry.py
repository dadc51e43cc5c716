"""The scripts of each call, in the order in which they run."""

from collections import defaultdict

SCRIPTS = defaultdict(list)


def script(call):
    return lambda run: SCRIPTS[call].append(run)
