"""Runs one target under atheris: `python -m tests.system.fuzz TARGET [libFuzzer's options]`.

scripts/fuzz builds what it needs.
"""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["kafkalite"]):
    from kafkalite.wire.kafka.codec.source import GeneratedSource
    from tests.system.fuzz.targets import TARGETS


def instrumented(source, name, title, derive=GeneratedSource.function, **names):
    """The message readers are derived at run time, so no import shows them to atheris."""
    function = derive(source, name, title, **names)
    return atheris.instrument_func(function) if name == "read" else function


GeneratedSource.function = instrumented
name, *options = sys.argv[1:]
target, inputs = TARGETS[name]
corpus = Path("corpus", name)
corpus.mkdir(parents=True, exist_ok=True)
for number, data in enumerate(inputs()):
    target(data)
    (corpus / f"valid-{number}").write_bytes(data)
atheris.Setup([sys.argv[0], str(corpus), *options], target)
atheris.Fuzz()
