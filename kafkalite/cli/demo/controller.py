"""The controller dies. ZooKeeper settles who follows it, and holds all that the successor must know."""

import time

from kafkalite.cli.demo.audit import Verdict, nothing_lost
from kafkalite.cli.demo.orders import TOPIC
from kafkalite.cli.demo.screen import Screen
from kafkalite.cli.demo.stage import BROKERS, PATIENCE_S, ms_since, open_stage

_EVENTS = 1000


def play(screen: Screen) -> Verdict:
    with open_stage(screen) as stage, stage.producer() as producer:
        cluster = stage.cluster
        stage.spread_topic(TOPIC, BROKERS)
        stage.write(producer, TOPIC, stage.next_events(_EVENTS))
        stage.say(f"{len(stage.acknowledged[TOPIC]):,} events are acknowledged.")
        old = cluster.controller(PATIENCE_S)
        old_epoch = cluster.broker(old).call("controller_epoch")
        index = next(view.state.partition for view in stage.views(TOPIC) if view.state.leader == old)

        stage.step("The kill")
        stage.say(
            f"SIGKILL for broker {old}. It leads {TOPIC}-{index}, "
            "and it is the very broker that would elect the next leader."
        )
        killed_s = time.monotonic()
        cluster.broker(old).kill()
        new = cluster.controller(PATIENCE_S)
        succession = ms_since(killed_s)
        heir = cluster.leader(TOPIC, index, PATIENCE_S)
        election = ms_since(killed_s)

        stage.step("Two elections")
        stage.say(
            "The others race to create the node /controller in ZooKeeper, and only one can. "
            f"Broker {new} was the controller {succession} after the kill."
        )
        stage.say(
            f"The controller epoch went from {old_epoch} to {cluster.broker(new).call('controller_epoch')}, "
            "so brokers will ignore any late order of the old one."
        )
        stage.say(
            f"It read each partition's state from ZooKeeper, and gave {TOPIC}-{index} to broker {heir}, "
            f"{election} after the kill."
        )
        stage.write(producer, TOPIC, stage.next_events(_EVENTS))
        stage.say(f"Writes go on: {len(stage.acknowledged[TOPIC]):,} events are acknowledged.")

        stage.step("The catch-up")
        stage.catch_up(old, TOPIC)
        stage.say(f"The role does not come back with it: broker {cluster.controller()} is the controller.")
        found = stage.audit(TOPIC)[TOPIC]
    return nothing_lost(TOPIC, found, "the controller died, and every acknowledged event is there once.")
