"""A driver in another language, as an object whose methods take keyword arguments."""

import functools
import json
import subprocess


class DriverProcess:
    """Each call is a line of JSON to the process, which answers with a line that has `result` or `error`."""

    def __init__(self, command):
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __getattr__(self, call):
        return functools.partial(self._ask, call)

    def close(self):
        with self._process:
            self._process.kill()

    def _ask(self, call, **arguments):
        print(json.dumps({"call": call, **arguments}), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        assert line, f"The driver exited with {self._process.wait()} during {call}"
        answer = json.loads(line)
        assert "error" not in answer, f"{call} failed: {answer['error']}"
        return answer.get("result")
