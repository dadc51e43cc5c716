"""A directory that is put back from an earlier life of its broker is not trusted. No other is doubted."""

import shutil

from kafkalite import Cluster
from tests.recovery.backups import SMALL, put_back
from tests.support.probe import await_isr, broker_epoch, commit, create_t, state, stored_values, values
from tests.support.waiting import eventually

DOUBT = "is a copy from before this broker last registered"


def test_an_older_copy_does_not_lead_even_as_the_last_in_sync_replica(start_cluster, tmp_path):
    cluster = start_cluster(config=SMALL)
    a, b, c = create_t(cluster)
    commit(a, b"monday")
    a.stop()
    shutil.copytree(a.log_dir, tmp_path / "copy")
    a.start()
    await_isr(cluster, a, b, c)
    commit(b, b"tuesday")
    for victim, left in ((c, (a, b)), (b, (a,))):
        victim.kill()
        await_isr(cluster, *left)
    a.kill()
    put_back(tmp_path / "copy", a.log_dir)

    for _ in range(2):  # a second start does not make it forget
        a.restart()
        assert state(cluster)["leader"] == -1
    assert a.log_file.read_text().count(DOUBT) == 1
    b.start()
    await_isr(cluster, a, b)
    assert values(cluster) == stored_values(a) == [b"monday", b"tuesday"]


def test_a_life_that_the_disk_could_not_note_casts_no_doubt_on_it(start_cluster):
    cluster = start_cluster(brokers=1, config=SMALL)
    [a] = create_t(cluster)
    commit(a, b"kept")
    epoch = broker_epoch(cluster, a)
    with a.fill_disk():
        a.expire_session()
        eventually(lambda: broker_epoch(cluster, a) not in (None, epoch))
        a.kill()
    a.start()

    assert "Could not note" in a.log_file.read_text()
    assert DOUBT not in a.log_file.read_text()
    assert values(cluster) == [b"kept"]


def test_a_whole_data_directory_that_is_put_back_starts_as_it_was(tmp_path):
    data, copy = tmp_path / "data", tmp_path / "copy"
    with Cluster(1, data_dir=data, config=SMALL) as cluster:
        commit(*create_t(cluster), b"monday")
    shutil.copytree(data, copy)
    with Cluster(1, data_dir=data, config=SMALL) as cluster:
        commit(cluster.broker(0), b"tuesday")
    put_back(copy, data)

    with Cluster(1, data_dir=data, config=SMALL) as cluster:
        assert values(cluster) == [b"monday"]
        assert DOUBT not in cluster.broker(0).log_file.read_text()
