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
        for module, name in (("nodes", "Node"), ("scanner", "Scanner")):
            spec = importlib.util.spec_from_file_location(module, readers.__file__.replace("readers", module))
            spec.loader.exec_module(plain := importlib.util.module_from_spec(spec))
            monkeypatch.setattr(readers, name, getattr(plain, name))
