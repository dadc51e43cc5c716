import pytest

from examples.commit_before_processing import check_every_order_is_billed
from kafkalite import Cluster, InvalidRequestError
from kafkalite.cluster.chaos import scheduler
from kafkalite.cluster.chaos.scheduler import Scheduler


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        yield cluster


def test_a_seed_fixes_each_fault_whether_or_not_another_found_a_victim(monkeypatch):
    monkeypatch.setattr(scheduler, "_GAP_S", (0, 0))

    def choices(seed, victims):
        made = []

        def steady(run):
            made.append(run.chance.random())
            yield "steady"
            yield True

        def fickle(run):
            for _ in run.chance.sample(victims, len(victims[:1])):
                yield "fickle"
                yield False

        run = Scheduler(None, {steady: (1, (0, 0)), fickle: (2, (0, 0))}, seed)
        for _ in range(30):
            run.begin_next()
            run.end_due()
        assert (run.fired["steady"], run.missed["fickle"]) == (10, 20 * bool(victims))
        return made

    assert choices(1, []) == choices(1, [0, 1, 2]) != choices(2, [])


def test_it_catches_a_service_that_commits_first_and_tells_the_seed_and_the_timeline(cluster):
    with pytest.raises(AssertionError, match="never billed") as caught:
        check_every_order_is_billed(cluster, "wrong", commits_first=True)

    [note] = caught.value.__notes__
    assert note.startswith("Chaos with seed=14:") and "rebalance begins: group 'wrong-billing'" in note


def test_a_service_that_commits_afterwards_loses_nothing(cluster):
    check_every_order_is_billed(cluster, "right", commits_first=False)


def test_it_takes_no_broker_while_the_test_has_one_away(cluster):
    with cluster.cut_link(0, 1), cluster.chaos(1, ["kill", "pause"]) as chaos:
        pass
    assert chaos.timeline == []


def test_it_leaves_the_cluster_whole_and_the_tests_own_faults_in_force(cluster):
    cluster.produce("kept", range(3))
    pids = set(cluster.pids())
    with cluster.fail_requests("DeleteTopics", "POLICY_VIOLATION") as own:
        for kind in ("kill", "pause", "move_leader"):
            with cluster.chaos(1, [kind]) as chaos:
                assert len(chaos.timeline) >= 1
            assert chaos.fired[kind] >= 1
        assert cluster.faults == [own]

    assert len(cluster.pids()) == len(pids) and set(cluster.pids()) != pids
    assert not any(broker.is_paused for broker in cluster.brokers)
    assert len(cluster.records("kept")) == 3
    with pytest.raises(InvalidRequestError, match="Did you mean kill"):
        cluster.chaos(faults=["kills"])
