"""From .proto text to descriptors, with protoc. It sees only the files that it is given."""

import importlib.util
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Final

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from kafkalite.registry.errors import invalid_schema
from kafkalite.registry.protobuf.known_files import needs_extra

_TIMEOUT_S = 30
_IMPORT_NAME = re.compile(r"[\w./+@ -]{1,500}")
# Confluent's Java and Go serializers write a map out as its entry message, which protoc refuses. So an option
# that nothing else uses stands in for that one while it compiles.
_MAP_ENTRY = re.compile(r"(?<=\boption )map_entry(?= *= *true *;)")
_STAND_IN: Final = "no_standard_descriptor_accessor"
# In a process of its own, because protoc reports to standard error and can abort.
_PROTOC = "import sys, grpc_tools._protoc_compiler as c; sys.exit(c.run_main([a.encode() for a in sys.argv]))"


def compile_files(
    texts: Mapping[str, str], wanted: Iterable[str], compiled: Iterable[FileDescriptorProto]
) -> dict[str, FileDescriptorProto]:
    """The `wanted` ones of `texts`, and all that they import from there or from `compiled`."""
    if importlib.util.find_spec("grpc_tools") is None:
        raise needs_extra()
    with tempfile.TemporaryDirectory(prefix="kafkalite-protoc-") as name:
        folder = Path(name)
        (folder / "in").write_bytes(FileDescriptorSet(file=compiled).SerializeToString())
        arguments = ["--descriptor_set_in=in", "--descriptor_set_out=out", "--include_imports"]
        # A name is mapped to a numbered file, so it is never a path on this machine.
        for number, (import_name, text) in enumerate(texts.items()):
            if not _IMPORT_NAME.fullmatch(import_name) or import_name.startswith(("-", "@", "/")):
                raise invalid_schema(f"{import_name!r} cannot be the name of an import")
            (folder / f"{number}.source").write_bytes(_MAP_ENTRY.sub(_STAND_IN, text).encode())
            arguments.append(f"--proto_path={import_name}={number}.source")
        command = [sys.executable, "-P", "-c", _PROTOC, *arguments, "--retain_options", *wanted]
        try:
            done = subprocess.run(
                command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            raise invalid_schema(f"protoc did not finish in {_TIMEOUT_S} s") from None
        if done.returncode:
            lines = done.stderr.decode(errors="replace").splitlines()
            raise invalid_schema(" ".join(line for line in lines if "warning" not in line.lower()))
        files = FileDescriptorSet.FromString((folder / "out").read_bytes()).file
    messages = [message for file in files for message in file.message_type]
    for message in messages:  # which grows meanwhile
        messages += message.nested_type
        if message.name.endswith("Entry") and getattr(message.options, _STAND_IN):
            message.options.ClearField(_STAND_IN)
            message.options.map_entry = True
    return {file.name: file for file in files}
