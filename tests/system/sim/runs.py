"""Running seeds: many for their totals, or one for its trace."""

import re
import traceback
from collections import Counter

from tests.system.sim.loop import Violation
from tests.system.sim.world import World

# What a value's repr says that nobody needs: bytes, addresses, and fields that hold their defaults.
_NOISE = [
    (r"records=(bytearray\()?b('(\\.|[^'\\])+'|\"(\\.|[^\"\\])+\")(?(1)\))", "records=..."),
    (r"TopicPartition\(topic='([^']*)', partition=(\d+)\)", r"\1-\2"),
    (r"Registration\(id=(\d+), epoch=(\d+), .*?peer_listener='\w+'\)", r"\1@\2"),
    (r'"host":null.*?(?="guard_version)', ""),
    (r"(, )?\b(?!leader=)\w+=(None|False|\(\)|\{\}|b'')(?=[,)])", ""),
    (r"(, )?(cluster_id|topic_id|incarnation|listener)='[^']*'", ""),
    (r"\(, ", "("),
    (r"[^ ']*/kafkalite-sim-\w+/", ""),
]


def failure_of(world):
    try:
        world.run()
    except Violation as violation:
        return str(violation)
    except Exception:
        return traceback.format_exc()
    return None


def run_seeds(seeds):
    """The totals, and the failure of each seed that has one."""
    totals, failures = Counter(), {}
    for seed in seeds:
        world = World(seed)
        if failure := failure_of(world):
            failures[seed] = failure
        totals.update(world.totals)
    return totals, failures


def replay(seed):
    """The trace, and the failure that ends it if there is one."""
    world = World(seed, traced=True)
    failure = failure_of(world)
    trace = "\n".join(world.clock.trace)
    for pattern, replacement in _NOISE:
        trace = re.sub(pattern, replacement, trace)
    return trace, failure
