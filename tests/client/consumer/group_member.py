"""A group member as a process of its own, which notes what it does until SIGTERM."""

import json
import signal
import sys

from kafkalite import Consumer


def main(servers, assignor, notes_file):
    stopping = []
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
    settings = {"assignor": assignor, "session_timeout_ms": 3000, "auto_commit_interval_ms": 20}
    with open(notes_file, "a", buffering=1) as notes, Consumer(servers, group_id="g", **settings) as consumer:

        def on_assign(_):
            owned = [number for _, number in consumer.assignment()]
            print(json.dumps({"generation": consumer.generation(), "owns": owned}), file=notes)

        consumer.subscribe(["orders"], on_assign=on_assign)
        while not stopping:
            if records := consumer.poll(0.1):
                print(json.dumps({"processed": [int(record.value) for record in records]}), file=notes)


if __name__ == "__main__":
    main(*sys.argv[1:])
