import importlib.util

import pytest

from pyspark_kafkalite.ingest.registry import readers
from tests.spark.registry.framed import FramedTopic


@pytest.fixture
def orders(shared_cluster, fresh_name):
    return FramedTopic(shared_cluster.schema_registry_url, fresh_name)


@pytest.fixture(params=["compiled", "interpreted"])
def either_scanner(request, monkeypatch):
    if request.param == "interpreted":
        spec = importlib.util.spec_from_file_location("plain", readers.__file__.replace("readers", "scanner"))
        spec.loader.exec_module(plain := importlib.util.module_from_spec(spec))
        monkeypatch.setattr(readers, "Node", plain.Node)
        monkeypatch.setattr(readers, "Scanner", plain.Scanner)
