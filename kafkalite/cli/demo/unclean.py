"""Only a stale replica is alive. One topic elects it and loses records, and the other waits."""

from kafkalite.cli.demo.audit import Verdict
from kafkalite.cli.demo.screen import Screen
from kafkalite.cli.demo.stage import BATCH, end_of, open_stage

_SAFE, _RISKY = "default", "unclean"
_TOPICS = (_SAFE, _RISKY)
_SETTING = "unclean.leader.election.enable"
_MAX_LAG_S = 2  # should it catch the sound follower too, the writes only wait until that is back


def play(screen: Screen) -> Verdict:
    config = {"replica.lag.time.max.ms": _MAX_LAG_S * 1000}
    with open_stage(screen, config) as stage, stage.producer() as producer:
        leader, follower, stale = replicas = stage.cast()
        both = f"brokers {leader} and {follower}"
        stage.narrow_topic(_SAFE, replicas)
        stage.narrow_topic(_RISKY, replicas, {_SETTING: "true"})

        def write_to_both() -> int:
            events = stage.next_events()
            for topic in _TOPICS:
                stage.send(producer, topic, events)
            producer.flush()
            return min(len(stage.acknowledged[topic]) for topic in _TOPICS)

        count = write_to_both()
        for topic in _TOPICS:
            stage.await_copies(topic)
        stage.say(
            f"Two topics get the same {count} events with acks=all. "
            f'They differ in one setting: "{_RISKY}" has {_SETTING}=true.'
        )

        stage.step("A follower falls behind")
        hold = stage.cluster.hold_follower(stale)
        stage.say(f"Broker {stale} stops copying, as with a slow disk, while more events are sent.")
        screen.await_(f"Waiting for the leader to give up on broker {stale}")
        count = write_to_both()
        for topic in _TOPICS:
            stage.await_end(topic, follower, count)
            stage.await_end(topic, leader, count)
            stage.await_views(topic, "the ISR to shrink", lambda view: stale not in view.state.isr)
        stage.say(
            f"It trails for over {_MAX_LAG_S} s, so the leader drops it from the in-sync replicas (the ISR). "
            f"Two copies are enough: each topic has {count} events acknowledged."
        )

        stage.step("Only the stale replica is left")
        stage.say(f"SIGKILL for {both}, which have the only whole copies.")
        stage.kill(follower)
        stage.kill(leader)
        [view] = stage.await_views(_RISKY, "an unclean election", lambda view: view.state.leader == stale)
        stage.await_views(_SAFE, f"{_SAFE} to go offline", lambda view: view.health == "offline")
        stage.say(
            f'Topic "{_RISKY}" elects broker {stale}, whose log ends at {end_of(view, stale)}, and that is '
            f'now the truth. Topic "{_SAFE}" goes offline, to wait for a replica that has everything.'
        )

        stage.step("The others return")
        hold.lift()
        stage.start(leader, follower)
        [safe], [risky] = map(stage.await_copies, _TOPICS)
        stage.say(
            f'Broker {safe.state.leader} leads "{_SAFE}", with {safe.high_watermark} events. In "{_RISKY}", '
            f"{both} must follow broker {stale}, and so cut their logs back to {risky.high_watermark}."
        )
        found = stage.audit(*_TOPICS)
    return Verdict(
        found,
        found[_SAFE].are() and found[_RISKY].are(missing=BATCH),
        f"under the same fault, the unclean election lost {found[_RISKY].missing} acknowledged events, "
        "and the default lost none by going offline.",
    )
