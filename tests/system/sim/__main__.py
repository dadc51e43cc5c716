"""python -m tests.system.sim --seeds 100000 --jobs 2, or --seed S to replay one."""

import argparse
import gc
import multiprocessing
import sys
import time
from collections import Counter

from tests.system.sim.runs import replay, run_seeds

_SEEDS_PER_JOB = 50
_ENOUGH_FAILURES = 20


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.system.sim", description="Simulate clusters under faults."
    )
    parser.add_argument("--seeds", type=int, default=1000, help="how many to run (default 1000)")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with (default 0)")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use (default 1)")
    parser.add_argument("--seed", type=int, help="replay this one, and print its trace")
    options = parser.parse_args()
    if options.seeds < 1 or options.jobs < 1:
        parser.error("--seeds and --jobs must be at least 1")
    if options.seed is not None:
        trace, failure = replay(options.seed)
        print(trace, f"Seed {options.seed} " + (f"fails: {failure}" if failure else "passes"), sep="\n")
        return bool(failure)

    seeds = range(options.first, options.first + options.seeds)
    shares = [seeds[start : start + _SEEDS_PER_JOB] for start in range(0, len(seeds), _SEEDS_PER_JOB)]
    totals, failed, started_s = Counter(), 0, time.monotonic()
    with multiprocessing.Pool(options.jobs, initializer=gc.freeze) as pool:
        for share, (counted, failures) in zip(shares, pool.imap(run_seeds, shares), strict=True):
            totals.update(counted)
            failed += len(failures)
            for seed, failure in failures.items():
                print(f"Seed {seed} fails: {failure}", flush=True)
            done = share.stop - seeds.start
            if failed >= _ENOUGH_FAILURES:
                break
            if done % 5000 == 0:
                print(f"{done:,} seeds so far, {failed} failed", file=sys.stderr)
    for name, count in sorted(totals.items()):
        print(f"{count:12,}  {name}")
    print(f"{done:,} seeds in {time.monotonic() - started_s:.1f} s, of which {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
