"""A leader is cut off. For a while two brokers believe that they lead, and only one can acknowledge."""

import time

from kafkalite.cli.demo.audit import Verdict, nothing_lost
from kafkalite.cli.demo.orders import TOPIC
from kafkalite.cli.demo.screen import Screen
from kafkalite.cli.demo.stage import BATCH, PATIENCE_S, end_of, ms_since, open_stage

_SESSION_S = 6  # as in a deployment. This story is about its running out


def play(screen: Screen) -> Verdict:
    config = {"zookeeper.session.timeout.ms": _SESSION_S * 1000}
    with open_stage(screen, config) as stage, stage.producer() as producer:
        cluster, acknowledged = stage.cluster, stage.acknowledged[TOPIC]
        old, *followers = stage.cast()
        stage.narrow_topic(TOPIC, [old, *followers])
        stage.write(producer, TOPIC, stage.next_events())
        stage.await_copies(TOPIC)
        stage.say(
            f"Broker {old} leads {TOPIC}-0. {len(acknowledged)} events are acknowledged, on 3 replicas."
        )

        stage.step("The cut")
        cuts = [cluster.cut_link(old, follower) for follower in followers]
        stage.say(f"The network fails between broker {old} and the other two. Clients still reach it.")
        stage.send(producer, TOPIC, stage.next_events())
        view = stage.await_end(TOPIC, old, 2 * BATCH)
        stage.say(
            f"The producer sends {BATCH} more. The leader's log ends at {end_of(view, old)}, but no follower "
            f"can copy them, so only {len(acknowledged)} are acknowledged and the producer waits."
        )

        stage.step("The election")
        stage.say(f"Broker {old} loses ZooKeeper too. Silence is all that the others have to go by.")
        screen.await_(f"Waiting for broker {old}'s ZooKeeper session to run out")
        cut_s = time.monotonic()
        cuts.append(cluster.cut_zookeeper(old))
        heir = cluster.leader(TOPIC, 0, PATIENCE_S)
        stage.say(
            f"Its session runs out {_SESSION_S} s after its last heartbeat. "
            f"Broker {heir} is elected, {ms_since(cut_s)} after this second cut."
        )
        stale, fresh = stage.opinion(old, TOPIC), stage.opinion(heir, TOPIC)
        stage.say(
            f"Ask broker {old} who leads, and it says {stale.leader}, in epoch {stale.leader_epoch}. "
            f"Broker {heir} says {fresh.leader}, in epoch {fresh.leader_epoch}. "
            "The old leader is harmless, since it cannot commit without followers."
        )
        producer.flush()
        stage.say(
            f"The producer sends its waiting events to broker {heir}: {len(acknowledged)} acknowledged."
        )
        stage.write(producer, TOPIC, stage.next_events())
        stage.say(f"Writes go on without broker {old}: {len(acknowledged)} acknowledged.")

        stage.step("The network heals")
        for cut in reversed(cuts):
            cut.lift()
        [view] = stage.await_copies(TOPIC)
        stage.say(
            f"Broker {old} learns of epoch {view.state.leader_epoch}, and drops the {BATCH} events that only "
            f"it had. It copies the new leader's log up to {end_of(view, old)}, and is back in the ISR."
        )
        found = stage.audit(TOPIC)[TOPIC]
    return nothing_lost(TOPIC, found, "two brokers believed that they led, and nothing was lost or repeated.")
