import asyncio

import pytest

from kafkalite import InvalidRequestError
from kafkalite.access.client_quotas import ClientQuotas
from kafkalite.access.rules import quotas
from kafkalite.api.data import Fetched, FetchRequest, FetchResponse, ProduceBatch, ProduceRequest
from kafkalite.api.ids import TopicPartition
from kafkalite.api.quotas import PRODUCER_BYTE_RATE, AlterQuotaRequest, Quota
from kafkalite.api.request import Identity
from kafkalite.metadata.rules.entity_configs import EntityConfigs

SHOP = Identity("User:shop", "", "app")


class Rig:
    """A broker's quotas, on a clock that the test moves."""

    def __init__(self, **stored):
        self.now_ms, self.entities = 10_000, EntityConfigs()
        self.quotas = ClientQuotas(self.entities, lambda: self.now_ms)
        self.set(**stored)

    def set(self, **limits):
        self.entities.apply({"users/<default>": {name: str(rate) for name, rate in limits.items()}})

    def produce(self, turns, size_bytes, who=SHOP):
        request = ProduceRequest((ProduceBatch(TopicPartition("t", 0), bytes(size_bytes)),), 1, 0)
        with pytest.raises(StopIteration):
            self.quotas.serve_charged(turns, who, answered, request).send(None)

    def delay_ms(self, turns, who=SHOP, api="Produce"):
        return self.quotas.delay_ms(turns, who, api)


async def answered(request):
    return FetchResponse((Fetched(bytes(request.max_bytes)),)) if isinstance(request, FetchRequest) else None


def test_the_most_specific_quota_applies_in_kafkas_order():
    order = [
        ("users/shop/clients/app", "shop", "app"),
        ("users/shop/clients/<default>", "shop", "app"),
        ("users/shop", "shop", None),
        ("users/<default>/clients/app", "shop", "app"),
        ("users/<default>/clients/<default>", "shop", "app"),
        ("users/<default>", "shop", None),
        ("clients/app", None, "app"),
        ("clients/<default>", None, "app"),
    ]
    stored = {path: {PRODUCER_BYTE_RATE: str(rate)} for rate, (path, *_) in enumerate(order, 1)}
    for rate, (path, *sharers) in enumerate(order, 1):
        share = quotas.share_of(PRODUCER_BYTE_RATE, "shop", "app", lambda path: stored.get(path, {}))
        assert share == (PRODUCER_BYTE_RATE, *sharers, rate)
        del stored[path]
    assert quotas.share_of(PRODUCER_BYTE_RATE, "shop", "app", lambda path: {}) is None


def test_a_quota_neither_shows_nor_removes_a_users_credentials():
    config = {"SCRAM-SHA-256": "salt=x", PRODUCER_BYTE_RATE: "5"}
    assert list(quotas.quotas_in({"users/shop": config})) == [Quota("shop", None, {PRODUCER_BYTE_RATE: 5})]
    assert quotas.altered(config, AlterQuotaRequest(Quota("shop", None), tuple(config))) == {
        "SCRAM-SHA-256": "salt=x"
    }


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({PRODUCER_BYTE_RATE: 0}, "above 0"),
        ({PRODUCER_BYTE_RATE: 1.5}, "whole number"),
        ({"request_percentage": float("nan")}, "above 0"),
        ({"controller_mutation_rate": 1}, "would not be enforced"),
        ({"SCRAM-SHA-256": 1}, "is no quota"),
    ],
)
def test_a_limit_that_could_not_work_is_refused(limits, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        quotas.altered({}, AlterQuotaRequest(Quota("shop", None, limits)))


def test_connections_that_share_a_quota_take_turns_and_together_get_its_rate():
    rig, connections, sent = Rig(producer_byte_rate=1000), [{}, {}, {}], [0, 0, 0]
    for _ in range(6000):
        for number, turns in enumerate(connections):
            if not rig.delay_ms(turns):
                rig.produce(turns, 100)
                sent[number] += 100
        rig.now_ms += 10
    assert sum(sent) == pytest.approx(60_000, rel=0.01)
    assert max(sent) - min(sent) <= 100


def test_a_debt_outlasts_its_connection_but_not_its_quota_and_is_nobody_elses():
    rig, turns = Rig(producer_byte_rate=1000), {}
    rig.produce(turns, 5250)
    assert rig.delay_ms(turns) == rig.delay_ms({}) == 5000
    assert rig.delay_ms({}, api="Fetch") == rig.delay_ms({}, Identity("User:audit", "", "app")) == 0
    rig.set(producer_byte_rate=1000, consumer_byte_rate=1)
    assert rig.delay_ms(turns) == 5000
    rig.set()
    assert not rig.quotas.is_on
    rig.set(producer_byte_rate=1000)
    assert rig.delay_ms(turns) == 0


def test_idle_time_saves_up_one_second_at_most():
    rig, turns = Rig(producer_byte_rate=1000), {}
    rig.produce(turns, 1)
    rig.now_ms += 3_600_000
    rig.produce(turns, 3000)
    assert rig.delay_ms(turns) == 2000


def test_a_fetch_takes_no_more_than_a_second_of_its_quota():
    rig, turns = Rig(consumer_byte_rate=1000), {}
    answer = asyncio.run(rig.quotas.serve_charged(turns, SHOP, answered, FetchRequest((), 0, 50 << 20)))
    assert len(answer.partitions[0].records) == 1000
    assert rig.delay_ms(turns, api="Fetch") == 750


def test_a_request_that_is_cancelled_is_charged_too_and_owes_a_second_at_most():
    rig, turns = Rig(request_percentage=1e-9), {}

    async def cancel_one():
        async with asyncio.timeout(0):
            await rig.quotas.timed(turns, SHOP, asyncio.sleep(60))

    with pytest.raises(TimeoutError):
        asyncio.run(cancel_one())
    assert rig.delay_ms(turns, api="Heartbeat") == 1000
