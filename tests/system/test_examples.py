import subprocess
import sys
from collections import Counter

import pytest

from examples import delivery_guarantees, order_services, worker_pool
from tests.support.consuming import Topic
from tests.support.waiting import eventually


def test_each_group_sees_every_order_once_and_its_members_share_them(shared_cluster, fresh_name):
    groups = order_services.main(shared_cluster.grpc_servers, fresh_name)
    assert {group: len(members) for group, members in groups.items()} == order_services.MEMBERS
    for members in groups.values():
        assert all(members)
        assert sum(members, Counter()) == Counter(range(order_services.ORDERS))


def test_a_crash_loses_records_at_most_once_and_repeats_them_at_least_once(shared_cluster, fresh_name):
    assert delivery_guarantees.main(shared_cluster.grpc_servers, fresh_name) == {
        "at_most_once": [*range(7), *range(10, 15)],
        "at_least_once": [*range(7), *range(5, 15)],
    }


def test_the_pool_commits_nothing_past_unfinished_or_failed_work(shared_cluster, fresh_name):
    topic = Topic(shared_cluster, fresh_name).fill(range(50))
    done = []

    def work(record):
        if record.offset == 10:
            eventually(lambda: len(done) == 49 and topic.committed() == {0: 10})
            raise OSError("the job failed")
        done.append(record.offset)

    with pytest.raises(OSError, match="the job failed"):
        worker_pool.serve(topic.servers, topic.name, topic.name, work, lambda: False)
    assert topic.committed() == {0: 10}


def test_an_example_runs_by_itself():
    ran = subprocess.run([sys.executable, worker_pool.__file__], capture_output=True, text=True, check=True)
    assert ran.stdout == "1000 jobs done\n"
