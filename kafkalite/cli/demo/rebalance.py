"""Consumers join a group and leave it. One leaves without committing, and its events are read again."""

import contextlib
import time

from kafkalite.cli.demo.audit import Row, Verdict, audit
from kafkalite.cli.demo.orders import TOPIC
from kafkalite.cli.demo.screen import Screen
from kafkalite.cli.demo.stage import AN_HOUR_MS, PATIENCE_S, Stage, listed, ms_since, open_stage, row_of
from kafkalite.client.consumer import Consumer
from kafkalite.client.producer import Producer

_GROUP = "billing"
_PARTITIONS = 4
_EVENTS = 400  # in each round
_POLL_S = 0.01


def play(screen: Screen) -> Verdict:
    with open_stage(screen) as stage, stage.producer() as producer, contextlib.ExitStack() as stack:
        stage.spread_topic(TOPIC, _PARTITIONS)
        group = _Group(stage, producer, stack)

        stage.step("One member")
        group.join("ann")
        stage.say(f"A consumer, ann, is the first to join group {_GROUP}. {group.settle()}")
        stage.say(f"{group.work()} It commits its offsets, so the group knows how far it has come.")

        stage.step("Two more join")
        group.join("bob")
        stage.say(f"bob joins. Each partition has one reader, so the group rebalances. {group.settle()}")
        group.join("cat")
        stage.say(f"cat joins, and it rebalances again. {group.settle()}")
        stage.say(f"{group.work()} Newcomers start at the committed offsets, so nothing is read twice.")

        stage.step("One leaves without committing")
        stage.say(f"{group.work(forgetful='bob')} All but bob commit.")
        uncommitted = group.uncommitted["bob"]
        group.members.pop("bob").close()
        stage.say(f"bob quits, and the others take over. {group.settle()}")
        group.read_to_the_end()
        group.commit()
        stage.say(
            f"The group has no record of bob's last {uncommitted} events, so they are read again. "
            "To commit after the work is to deliver at least once."
        )

        stage.step("The audit")
        stage.say("All that the members read is compared with what was acknowledged.")
        found = audit(stage.acknowledged[TOPIC], group.rows)
    return Verdict(
        {f"group {_GROUP}": found},
        found.are(repeated=uncommitted),
        f"no event was missed, and only the {found.repeated} that bob had not committed were read twice.",
    )


class _Group:
    """Its members take turns on this thread, and commit only when the story says so."""

    def __init__(self, stage: Stage, producer: Producer, stack: contextlib.ExitStack) -> None:
        self.members: dict[str, Consumer] = {}
        self.rows: list[Row] = []
        self.uncommitted: dict[str, int] = {}
        self._stage, self._producer, self._stack = stage, producer, stack

    def join(self, name: str) -> None:
        consumer = Consumer(
            self._stage.cluster.grpc_servers,
            group_id=_GROUP,
            client_id=name,
            enable_auto_commit=False,
            session_timeout_ms=PATIENCE_S * 1000,
            max_poll_interval_ms=24 * AN_HOUR_MS,
        )
        self.members[name], self.uncommitted[name] = self._stack.enter_context(consumer), 0
        consumer.subscribe([TOPIC])

    def settle(self) -> str:
        """Polls until the partitions are shared out among the members, and tells how."""

        def is_settled() -> bool:
            self._poll()
            shares = [member.assignment() for member in self.members.values()]
            generations = {member.generation() for member in self.members.values()}
            return len(generations) == 1 and all(shares) and sum(map(len, shares)) == _PARTITIONS

        started_s = time.monotonic()
        self._stage.wait("the rebalance", is_settled)
        shares = [
            f"{name} has {'+'.join(str(id.partition) for id in member.assignment())}"
            for name, member in self.members.items()
        ]
        return f"Sharing out the partitions took {ms_since(started_s)}: {listed(shares)}."

    def work(self, forgetful: str | None = None) -> str:
        """A round of events is written, read and committed. Tells who read how many."""
        self._stage.write(self._producer, TOPIC, self._stage.next_events(_EVENTS))
        self.read_to_the_end()
        counts = listed(f"{name} reads {self.uncommitted[name]}" for name in self.members)
        self.commit(forgetful)
        return f"Of {_EVENTS} new events, {counts}."

    def commit(self, forgetful: str | None = None) -> None:
        for name, member in self.members.items():
            if name != forgetful:
                member.commit()
                self.uncommitted[name] = 0

    def read_to_the_end(self) -> None:
        def has_read_all() -> bool:
            self._poll()
            return not any(any(member.lag().values()) for member in self.members.values())

        self._stage.wait("the members to read", has_read_all)

    def _poll(self) -> None:
        for name, member in self.members.items():
            records = member.poll(_POLL_S)
            self.rows += map(row_of, records)
            self.uncommitted[name] += len(records)
