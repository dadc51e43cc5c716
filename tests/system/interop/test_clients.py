"""Every client produces, consumes in a group, and outlasts a leader."""

from concurrent.futures import ThreadPoolExecutor

from kafkalite import TopicPartition
from kafkalite.faults.kinds import Fault
from kafkalite.records.batch import COMPRESSION_MASK, batches
from kafkalite.records.compression import Compression
from tests.support.consuming import Topic
from tests.support.probe import T0, create_t, move_leader, read_all, stored_bytes
from tests.support.waiting import eventually
from tests.system.interop.clients import CLIENTS, opened, read
from tests.system.interop.drivers.text import row_of

# Most clients send a batch as it is unless compressing shrinks it. With these, even one record shrinks.
HEADERS = {"city": "Zürich", "padding": "ab" * 200}
PAIRS = [("key", "värde"), (None, "no key"), ("no value", None), ("large", "0123456789" * 10_000)]
PAIRS += [(f"key {number}", f"value {number}") for number in range(100)]


def test_records_survive_every_codec_and_are_stored_in_it(shared_cluster, client, driver, fresh_name):
    codecs = CLIENTS[client].codecs
    Topic(shared_cluster, fresh_name, partitions=len(codecs))
    expected = []
    for partition, codec in enumerate(codecs):
        with opened(driver, "producer", shared_cluster, codec=codec, durable=False):
            last = driver.send(topic=fresh_name, partition=partition, pairs=PAIRS, headers=HEADERS)
        assert last == len(PAIRS) - 1
        leader = shared_cluster.broker(shared_cluster.leader(fresh_name, partition))
        stored = batches(stored_bytes(leader, TopicPartition(fresh_name, partition)))
        assert {header.attributes & COMPRESSION_MASK for header, _ in stored} == {Compression.named(codec)}
        expected += [[partition, offset, *pair, HEADERS] for offset, pair in enumerate(PAIRS)]

    with opened(driver, "consumer", shared_cluster, group=fresh_name, topic=fresh_name):
        assert read(driver, len(expected)) == expected
    assert sorted(map(row_of, read_all(shared_cluster, fresh_name))) == expected


def test_a_group_resumes_from_its_commit(shared_cluster, native, driver, fresh_name):
    topic = Topic(shared_cluster, fresh_name, partitions=3)
    for numbers in range(10), range(10, 25):
        topic.fill(numbers)
        with opened(driver, "consumer", shared_cluster, group=fresh_name, topic=fresh_name):
            expected = [[partition, n, None, str(n), {}] for partition in range(3) for n in numbers]
            assert read(driver, len(expected)) == expected
            driver.commit()
            eventually(lambda end=numbers.stop: topic.committed() == dict.fromkeys(range(3), end))
        assert native.describe_group(fresh_name).state == "Empty"


def test_nothing_is_lost_when_the_leader_and_coordinator_dies_before_it_answers(
    driver, client, cluster, admin
):
    def send(numbers):
        return driver.send(topic="t", partition=0, pairs=[("key", str(n)) for n in numbers], headers={})

    create_t(cluster)
    with ThreadPoolExecutor(1) as background, opened(driver, "consumer", cluster, group="g", topic="t"):
        eventually(lambda: not driver.poll() and "g" in admin.list_groups())
        victim = cluster.broker(admin.describe_group("g").coordinator)
        move_leader(cluster, victim)
        eventually(lambda: cluster.leader(*T0) == victim.id)

        with opened(driver, "producer", cluster, codec="none", durable=True):
            send(range(100))
            consumed = read(driver, 100)
            # The followers have the records by now, so the client's next attempt repeats them.
            unanswered = victim.inject(Fault("ProduceRequest.reply"))
            in_flight = background.submit(send, range(100, 3000))
            unanswered.wait()
            victim.kill()
            last_offsets = {2999: in_flight.result(), 3099: send(range(3000, 3100))}

        stored = [row_of(record) for record in read_all(cluster)]
        numbers = [int(value) for _, _, _, value, _ in stored]
        if CLIENTS[client].is_idempotent:
            assert numbers == list(range(3100))
        else:
            assert set(numbers) == set(range(3100))
            assert len(numbers) > 3100, "The kill was meant to make the client send records again"
        assert {numbers[offset]: offset for offset in last_offsets.values()} == last_offsets

        while consumed[-1] != stored[-1]:
            consumed += read(driver, 1)
        # A member that joins again goes back to its commit, so it may repeat records but never skip one.
        assert list({row[1]: row for row in consumed}.values()) == stored
        driver.commit()
        eventually(lambda: driver.poll() is not None and admin.group_offsets("g") == {T0: len(stored)}, 60)
