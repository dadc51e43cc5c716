"""One leader, two topics and one death. The producer that asked for acks=1 loses what it was promised."""

from kafkalite.cli.demo.audit import Verdict
from kafkalite.cli.demo.screen import Screen
from kafkalite.cli.demo.stage import BATCH, PATIENCE_S, end_of, open_stage

_SAFE, _RISKY = "acks-all", "acks-one"


def play(screen: Screen) -> Verdict:
    with open_stage(screen) as stage, stage.producer() as careful, stage.producer(acks=1) as hasty:
        cluster, producers = stage.cluster, {_SAFE: careful, _RISKY: hasty}
        safe, risky = stage.acknowledged[_SAFE], stage.acknowledged[_RISKY]
        leader, *followers = stage.cast()
        events = stage.next_events()
        for topic, producer in producers.items():
            stage.narrow_topic(topic, [leader, *followers])
            stage.write(producer, topic, events)
        for topic in producers:
            stage.await_copies(topic)
        stage.say(
            f"Broker {leader} leads two topics that get the same events. {_SAFE} is written with the "
            f"default, acks=all, and {_RISKY} with acks=1. Each has {len(safe)} on 3 replicas."
        )

        stage.step("The followers fall behind")
        holds = [cluster.hold_follower(follower) for follower in followers]
        stage.say("Followers always trail their leader by a moment. A fault makes that moment last.")
        events = stage.next_events()
        stage.send(careful, _SAFE, events)
        stage.write(hasty, _RISKY, events)
        for topic in producers:
            stage.await_end(topic, leader, 2 * BATCH)
        stage.say(
            f"{BATCH} more events reach only the leader. That is enough for acks=1: {len(risky)} "
            f"acknowledged. acks=all waits for the followers: still {len(safe)}."
        )

        stage.step("The kill")
        stage.kill(leader, *producers)
        heir = cluster.leader(_RISKY, 0, PATIENCE_S)
        cluster.leader(_SAFE, 0, PATIENCE_S)
        stage.say(
            f"SIGKILL for broker {leader}. Broker {heir} is elected, and its log of {_RISKY} ends at "
            f"{end_of(stage.views(_RISKY)[0], heir)}: it never got the rest."
        )
        for hold in holds:
            hold.lift()
        careful.flush()
        stage.say(
            f"The acks=all producer had no answer, so it sends its events again: {len(safe)} acknowledged. "
            "The acks=1 producer was told that they were stored, and does nothing."
        )

        stage.step("The old leader returns")
        stage.start(leader)
        stage.await_copies(_SAFE)
        [view] = stage.await_copies(_RISKY)
        stage.say(
            f"Broker {leader} has the only copy, but a follower must match its leader. "
            f"It cuts {_RISKY} back to {end_of(view, leader)}, and the events are gone for good."
        )
        found = stage.audit(*producers)
    return Verdict(
        found,
        found[_SAFE].are() and found[_RISKY].are(missing=BATCH),
        f"under the same fault, acks=1 lost {found[_RISKY].missing} acknowledged events, "
        "and acks=all lost none.",
    )
