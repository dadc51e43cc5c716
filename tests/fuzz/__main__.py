"""Runs one target under atheris: `python -m tests.fuzz TARGET [libFuzzer's options]`. See scripts/fuzz."""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["kafkalite"]):
    from tests.fuzz.targets import TARGETS

name, *options = sys.argv[1:]
target, inputs = TARGETS[name]
corpus = Path("corpus", name)
corpus.mkdir(parents=True, exist_ok=True)
for number, data in enumerate(inputs()):
    target(data)
    (corpus / f"valid-{number}").write_bytes(data)
if name == "messages":
    atheris.instrument_all()  # the readers are derived at run time, so no import saw them
atheris.Setup([sys.argv[0], str(corpus), *options], target)
atheris.Fuzz()
