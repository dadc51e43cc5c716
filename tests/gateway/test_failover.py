import itertools
from concurrent.futures import ThreadPoolExecutor

import grpc

from tests.gateway.caller import callers_of, numbered, refused
from tests.gateway.stubs import records
from tests.support.waiting import eventually


def test_retries_are_stored_once_through_the_deaths_of_the_leader_and_the_broker_called(cluster):
    with callers_of(cluster) as callers, ThreadPoolExecutor(1) as pool:
        callers[0].create("orders", partitions=1)
        token, leader = callers[0].token("orders"), cluster.leader("orders", 0)
        answers, is_over = [], []

        def publish(sequence, broker):
            batch = [{"value": b"%d.%d" % (sequence, index)} for index in range(3)]
            return callers[broker % 3].publish("orders", batch, token=token, sequence=sequence)

        def publish_forever():
            broker = leader
            while not is_over:
                try:
                    answers.append(publish(len(answers) + 1, broker))
                except grpc.RpcError as error:
                    assert error.code() == grpc.StatusCode.UNAVAILABLE
                    broker += 1

        def go_on():
            count = len(answers)
            eventually(lambda: publishing.done() or len(answers) > count + 20)

        publishing = pool.submit(publish_forever)
        try:
            go_on()
            cluster.broker(leader).kill()  # it is also the one called
            go_on()
            cluster.broker(leader).start()
            cluster.wait_for_full_isr()
            cluster.broker(second := cluster.leader("orders", 0)).kill()
            go_on()
        finally:
            is_over.append(True)
        publishing.result()

        survivor = next(id for id in range(3) if id not in (leader, second))
        cluster.broker(second).start()
        cluster.wait_for_full_isr()
        assert callers[survivor].values("orders") == [
            b"%d.%d" % each for each in itertools.product(range(1, len(answers) + 1), range(3))
        ]
        # A leader that never saw these requests arrive knows them from its log.
        cluster.broker(third := cluster.leader("orders", 0)).kill()
        via = callers[(third + 1) % 3]
        grpc.channel_ready_future(via.channel).result(60)
        assert [publish(each.sequence, third + 1) for each in answers[-16:]] == answers[-16:]


def test_streams_outlast_a_leader_and_resume_elsewhere_when_their_own_broker_goes(cluster):
    with callers_of(cluster) as callers:
        callers[0].create("orders", partitions=1)
        leader = cluster.leader("orders", 0)
        near, far = (leader + 1) % 3, (leader + 2) % 3
        callers[near].publish("orders", numbered(3))
        read = callers[near].records.Read(records.ReadRequest(topic="orders", offset=3, follow=True))
        stream = callers[near].subscribe("billing", "orders", session_timeout_ms=600_000)
        assert stream.offsets(3) == [0, 1, 2]

        cluster.broker(leader).kill()
        callers[far].publish("orders", numbered(1))
        assert next(read).records[0].offset == 3
        stream.until(lambda: (0, 3) in stream.delivered)
        stream.ack("orders", [0, 2])
        stream.until(lambda: stream.committed.get(0) == 1)

        cluster.broker(leader).start()
        cluster.wait_for_full_isr()  # of the group's partition too, or it could not commit with one more gone
        cluster.broker(near).stop()  # it leaves the group, or the next stream would wait for ten minutes
        for call in (read, stream.call):
            with refused("UNAVAILABLE", "stopping"):
                list(call)
        stream = callers[far].subscribe("billing", "orders", session_timeout_ms=1500)
        assert stream.offsets(3)[:3] == [1, 2, 3]

        cluster.broker(near).start()
        cluster.wait_for_full_isr()
        cluster.broker(far).kill()
        assert callers[leader].subscribe("billing", "orders").offsets(3) == [1, 2, 3]


def test_a_lone_broker_that_stops_first_commits_what_was_acknowledged(start_cluster):
    cluster = start_cluster(brokers=1)
    with callers_of(cluster) as [caller]:
        caller.publish("orders", numbered(3))
        stream = caller.subscribe("billing", "orders", max_unacknowledged=1, session_timeout_ms=600_000)
        stream.ack("orders", stream.offsets(1))
        assert stream.offsets(1) == [1]  # so the ack has arrived
        cluster.broker(0).stop()
        with refused("UNAVAILABLE", "stopping"):
            list(stream.call)
    cluster.broker(0).start()
    with callers_of(cluster) as [caller]:
        assert caller.subscribe("billing", "orders").offsets(2) == [1, 2]
