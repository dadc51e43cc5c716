import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

from kafkalite import Producer
from tests.support.consuming import Topic
from tests.support.transacting import visible

PARTITIONS, ROWS = 4, 30_000  # each task gets several of Spark's batches


@pytest.mark.timeout(360)
@pytest.mark.long
def test_a_copy_is_exact_though_an_executor_dies_and_a_dead_driver_leaves_nothing(
    shared_cluster, fresh_name, tmp_path
):
    source, copy = (Topic(shared_cluster, f"{fresh_name}.{end}", PARTITIONS) for end in ("source", "copy"))
    numbers = range(PARTITIONS * ROWS)
    with Producer(source.servers) as producer:
        table = pa.table({"value": list(map(str, numbers)), "partition": [n // ROWS for n in numbers]})
        producer.send_arrow(source.name, table)

    job = Path(__file__).with_name("executors_job.py")
    subprocess.run([sys.executable, job, source.servers, source.name, copy.name, tmp_path], check=True)

    assert (tmp_path / "killed midway").exists()
    assert (tmp_path / "died once prepared").exists()
    assert (tmp_path / "driver killed").exists()
    assert len(list(tmp_path.glob("executor *"))) >= 2
    assert visible(copy) == list(numbers)
