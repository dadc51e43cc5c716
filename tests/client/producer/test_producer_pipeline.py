"""A partition's pipeline against the producer state that a real leader keeps."""

import math
import random
from collections import deque

import pytest

from kafkalite.api.data import Appended, ProducerId
from kafkalite.api.errors import ErrorCode, KafkaliteError, TimedOutError, error_for
from kafkalite.api.ids import TopicPartition
from kafkalite.client.producer.batch import Batch
from kafkalite.client.producer.pipeline import Pipeline
from kafkalite.log.producers import Producers
from kafkalite.records.batch import read_header
from kafkalite.records.builder import BatchBuilder
from kafkalite.records.compression import Compression
from kafkalite.records.reader import read_records

PARTITION = TopicPartition("orders", 0)


def refusal(code):
    return Appended(error=error_for(code, code.name))


class Story:
    """Each record's value is its number, and the test decides what becomes of every message."""

    def __init__(self, *, idempotent=True, epoch=0):
        self.pipeline = Pipeline(Compression.NONE, idempotent=idempotent)
        self.pipeline.producer = ProducerId(7, epoch) if idempotent else None
        self.producers = Producers()
        self.waiting = deque()
        self.log = []
        self.outcomes = []  # for each record, its offset or its error
        self.records = self.now = 0
        self.limit = 10_000

    def queue(self, *counts):
        for count in counts:
            builder = BatchBuilder(10_000)
            for _ in range(count):
                builder.append(0, None, b"%050d" % self.records, None)
                self.records += 1
            self.waiting.append(Batch.opened(PARTITION, builder))

    def take(self):
        return self.waiting.popleft() if self.waiting else None

    def send(self):
        self.now += 1
        if self.pipeline.needs_producer_id:
            self.pipeline.producer = ProducerId(self.pipeline.spent_producer_id + 1, 0)
        sent = []
        while batch := self.pipeline.next_batch(attempt := object(), self.take, self.now):
            sent.append((batch, attempt, bytes(batch.data)))
        return sent

    def store(self, message):
        data = message[2]
        if len(data) > self.limit:
            return refusal(ErrorCode.MESSAGE_TOO_LARGE)
        try:
            if stored := self.producers.check(read_header(data)):
                return Appended(stored.base_offset)
        except KafkaliteError as error:
            return Appended(error=error)
        offset = len(self.log)
        self.producers.record(read_header(data), offset, 0)
        self.log += [int(record.value) for record in read_records(data, *PARTITION, 0)]
        return Appended(offset)

    def answer(self, message, answer):
        self.pipeline.on_answer(message[0], message[1], answer, self.now)
        self.settle()

    def expire_oldest(self):
        self.pipeline.give_up(self.pipeline.window[0].opened_at, TimedOutError("late"), lambda: None)
        self.settle()

    def settle(self):
        for batch, outcome in self.pipeline.settle(self.limit):
            self.outcomes += [outcome.error or outcome.offset + i for i in range(batch.builder.count)]

    def run(self):
        while sent := self.send():
            for message in sent:
                self.answer(message, self.store(message))


def under_way(**options):
    story = Story(**options)
    story.queue(1)
    story.run()
    return story


def test_a_partition_is_pipelined_only_after_its_leader_has_acknowledged_a_batch():
    story = Story()
    story.queue(*[1] * 20)
    [first] = story.send()
    story.answer(first, story.store(first))
    assert len(story.send()) == 5

    story.pipeline.follow("another leader", story.now)
    assert len(story.send()) == 1


def test_the_window_is_counted_from_the_oldest_batch_that_is_not_acknowledged():
    story = under_way()
    story.queue(*[1] * 6)
    sent = story.send()
    answers = [story.store(message) for message in sent]
    for message, answer in zip(sent[1:], answers[1:], strict=True):
        story.answer(message, answer)
    assert story.send() == []


def test_without_idempotence_one_batch_is_in_flight():
    story = Story(idempotent=False)
    story.queue(1, 1, 1)
    [first] = story.send()
    story.answer(first, Appended(0))
    assert len(story.send()) == 1


def test_the_batches_behind_a_refused_one_are_stored_under_a_new_epoch():
    story = under_way()
    story.queue(1, 1, 1)
    bad, *rest = story.send()
    story.answer(bad, refusal(ErrorCode.INVALID_RECORD))
    for message in rest:
        story.answer(message, story.store(message))
    story.run()
    assert story.log == [0, 2, 3]
    assert story.pipeline.producer == ProducerId(7, 1)


def test_a_batch_that_may_be_stored_keeps_its_number_when_its_predecessor_expires():
    story = under_way()
    story.queue(1, 1)
    for message in story.send():
        story.store(message)
    story.expire_oldest()
    story.queue(1)
    story.run()
    assert story.log == [0, 1, 2, 3]
    assert "may have been stored" in str(story.outcomes[1])
    assert story.outcomes[2:] == [2, 3]


def test_a_batch_whose_first_copy_may_still_arrive_is_failed_rather_than_renumbered():
    story = under_way()
    story.queue(1, 1)
    delayed = story.send()
    story.expire_oldest()
    [again] = story.send()
    story.answer(again, story.store(again))
    for message in delayed:
        story.store(message)
    story.queue(1)
    story.run()
    assert story.log == [0, 1, 2, 3]
    assert isinstance(story.outcomes[2], TimedOutError)


def test_a_new_producer_id_is_taken_when_the_epochs_run_out():
    story = under_way(epoch=2**15 - 1)
    story.queue(1)
    story.answer(story.send()[0], refusal(ErrorCode.INVALID_RECORD))
    story.queue(1)
    story.run()
    assert story.log == [0, 2]
    assert story.pipeline.producer == ProducerId(8, 0)


def test_sequences_wrap_around():
    story = Story()
    story.pipeline._next_sequence = 2**31 - 2
    story.queue(3, 1)
    story.run()
    assert story.outcomes == [0, 1, 2, 3]


def test_batches_over_a_lowered_limit_are_split_in_order():
    story = under_way()
    story.limit = 200
    story.queue(20, 1, 20, 1)
    story.run()
    assert story.log == story.outcomes == list(range(43))


@pytest.mark.parametrize("first_seed", range(0, 600, 200))
def test_whatever_befalls_the_messages_no_record_is_repeated_reordered_or_falsely_acknowledged(first_seed):
    for seed in range(first_seed, first_seed + 200):
        story = _stormy(random.Random(seed))
        assert story.log == sorted(set(story.log)), seed
        assert len(story.outcomes) == story.records, seed
        for record, outcome in enumerate(story.outcomes):
            if isinstance(outcome, int):
                assert story.log[outcome] == record, seed
            elif "was not stored" in str(outcome):
                assert record not in story.log, seed
        assert story.log[-1] == story.records - 1, seed


def _stormy(dice):
    story = under_way()
    requests, answers, strays = deque(), [], []
    for _ in range(150):
        story.queue(*[dice.randint(1, 6)] * (len(story.waiting) < 2))
        requests += story.send()
        roll = dice.random()
        if roll < 0.4 and requests:
            message = requests.popleft()
            answers.append((message, _fate(story, message, dice, strays)))
        elif 0.4 <= roll < 0.8 and answers:
            story.answer(*answers.pop(dice.randrange(len(answers))))
        elif 0.8 <= roll < 0.86 and strays:
            story.store(strays.pop(0))
        elif 0.86 <= roll < 0.89:
            story.pipeline.follow(object(), story.now)
            story.settle()
        elif 0.89 <= roll < 0.93 and story.pipeline.window:
            story.expire_oldest()
        elif roll > 0.98:
            story.limit = dice.choice([200, 10_000])
    for message, answer in answers + [(message, story.store(message)) for message in requests]:
        story.answer(message, answer)
    story.run()
    story.queue(1)
    story.run()
    for message in strays:
        story.store(message)
    assert not story.pipeline.next_batch(object(), story.take, math.inf)
    return story


def _fate(story, message, dice, strays):
    roll = dice.random()
    if roll < 0.05:
        return refusal(ErrorCode.INVALID_RECORD)
    if roll < 0.1:
        return refusal(ErrorCode.NOT_ENOUGH_REPLICAS)
    if roll < 0.2:
        strays.append(message)
        return refusal(ErrorCode.NETWORK_EXCEPTION)
    answer = story.store(message)
    return refusal(ErrorCode.REQUEST_TIMED_OUT) if roll < 0.3 else answer
