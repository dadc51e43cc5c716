"""Python stubs, generated from protos/ as a user would."""

import importlib
import subprocess
import sys
import tempfile
from pathlib import Path

PROTOS = Path(__file__).resolve().parents[2] / "protos"
API_FILES = sorted(str(path.relative_to(PROTOS)) for path in PROTOS.glob("kafkalite_api/v1/*.proto"))
PROTOC = (sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTOS}")

with tempfile.TemporaryDirectory() as _folder:
    subprocess.run(
        [*PROTOC, f"--python_out={_folder}", f"--grpc_python_out={_folder}", *API_FILES], check=True
    )
    sys.path.insert(0, _folder)
    records, topics, _records_grpc, _topics_grpc = (
        importlib.import_module(f"kafkalite_api.v1.{name}")
        for name in ("records_pb2", "topics_pb2", "records_pb2_grpc", "topics_pb2_grpc")
    )
    sys.path.remove(_folder)

RecordsStub = _records_grpc.RecordsStub
TopicsStub = _topics_grpc.TopicsStub
