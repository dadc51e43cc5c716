"""The ISR falls below its minimum. The leader refuses writes rather than keep them on one disk."""

import contextlib

from kafkalite.api.errors import KafkaliteError, TimedOutError
from kafkalite.cli.demo.audit import Verdict, nothing_lost
from kafkalite.cli.demo.orders import TOPIC, OrderEvent
from kafkalite.cli.demo.screen import Screen
from kafkalite.cli.demo.stage import Stage, end_of, open_stage


def play(screen: Screen) -> Verdict:
    with open_stage(screen) as stage, stage.producer() as producer:
        acknowledged = stage.acknowledged[TOPIC]
        first, second, leader = stage.cast()
        stage.narrow_topic(TOPIC, [leader, first, second])
        stage.write(producer, TOPIC, stage.next_events())
        stage.await_copies(TOPIC)
        stage.say(
            f"Broker {leader} leads {TOPIC}-0, with 3 in-sync replicas (the ISR). min.insync.replicas is "
            f"a majority: 2. {len(acknowledged)} events are acknowledged."
        )

        stage.step("One follower dies")
        stage.kill(first, TOPIC)
        stage.write(producer, TOPIC, stage.next_events())
        stage.say(
            f"SIGKILL for broker {first}. The ISR has {len(stage.opinion(leader, TOPIC).isr)} replicas, "
            f"which is enough, so writes go on: {len(acknowledged)} acknowledged."
        )

        stage.step("The other follower dies")
        stage.kill(second, TOPIC)
        stage.wait("the leader to learn of it", lambda: stage.opinion(leader, TOPIC).isr == (leader,))
        stage.say(f"SIGKILL for broker {second}. The leader is alone in the ISR, below the minimum.")
        events = stage.next_events()
        refusal = stage.wait("the leader's answer", lambda: _refusal(stage, events[0]))
        stage.say(f'A write is refused, since one more death would lose it: "{refusal}."')
        stage.say(f"Reading still works: a consumer gets {len(stage.read(TOPIC))} events.")

        stage.step("A follower returns")
        stage.start(first)
        stage.write(producer, TOPIC, events)
        view = stage.await_end(TOPIC, first, len(acknowledged))
        stage.say(
            f"Broker {first} catches up and rejoins the ISR, so the refused write is sent again and taken. "
            f"Its log ends at {end_of(view, first)}, and {len(acknowledged)} events are acknowledged."
        )
        found = stage.audit(TOPIC)[TOPIC]
    return nothing_lost(TOPIC, found, "writes stopped rather than rest on one copy, and nothing was lost.")


def _refusal(stage: Stage, event: OrderEvent) -> str | None:
    """None if the producer gave up with an attempt unanswered, as on a busy machine."""
    with stage.producer(delivery_timeout_ms=1000) as impatient:
        sent = impatient.send(TOPIC, event.value, key=event.key)
        with contextlib.suppress(TimedOutError):
            impatient.flush()
    if (error := sent.exception()) is None:
        raise KafkaliteError("The leader took a write with too few in-sync replicas")
    return str(error) if "min.insync.replicas" in str(error) and "was not stored" in str(error) else None
