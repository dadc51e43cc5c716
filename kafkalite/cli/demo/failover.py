"""Orders, a killed leader, its return, and a Spark job whose Parquet is audited."""

import time
from contextlib import ExitStack

from kafkalite.api.errors import ConfigError
from kafkalite.cli.demo.audit import Verdict, audit, nothing_lost, parquet_rows
from kafkalite.cli.demo.landing import Landing
from kafkalite.cli.demo.orders import ORDER_COUNT, STATUSES, TOPIC
from kafkalite.cli.demo.screen import Screen
from kafkalite.cli.demo.stage import BROKERS, PATIENCE_S, Stage, listed, ms_since, open_stage
from kafkalite.client.producer import Producer
from kafkalite.extras import how_to_install

_BURST = 250  # events that are sent together; enough to reach every partition
_BURSTS = ORDER_COUNT * len(STATUSES) // _BURST


def play(screen: Screen) -> Verdict:
    with open_stage(screen) as stage, ExitStack() as stack:
        landing = None
        if _has_spark():
            # It starts early, in the cluster's directory, which is deleted however this process ends.
            folder = stage.cluster.data_dir / "spark"
            landing = stack.enter_context(Landing(stage.cluster.grpc_servers, folder))
        stage.spread_topic(TOPIC, BROKERS)
        with stage.producer() as producer:
            stage.step("The orders")
            stage.say(f"A producer sends {ORDER_COUNT:,} orders through {listed(STATUSES)}.")
            _stream(stage, producer, _BURSTS // 2)
            stage.say(
                f"{len(stage.acknowledged[TOPIC]):,} events are acknowledged, "
                "each only once all the in-sync replicas (the ISR) had it."
            )
            victim = _kill_a_leader(stage, producer)
            _stream(stage, producer, _BURSTS - _BURSTS // 2 - 2)
        stage.say(
            f"All {len(stage.acknowledged[TOPIC]):,} events are acknowledged. The producer saw no error."
        )

        stage.step("The catch-up")
        stage.catch_up(victim, TOPIC)

        if landing is None:
            found = stage.audit(TOPIC)[TOPIC]
            stage.say(f"To have Spark land the topic as Parquet, {how_to_install('spark')}.")
            lesson = "every acknowledged event is in the topic once, and in order for its key."
            return nothing_lost(TOPIC, found, lesson)
        stage.step("The audit")
        stage.say("Spark reads the topic and lands it as Parquet.")
        screen.await_("Waiting for Spark")
        found = audit(stage.acknowledged[TOPIC], parquet_rows(landing.run()))
    lesson = "every acknowledged event is in the Parquet once, and in order for its key."
    return nothing_lost("the Parquet", found, lesson)


def _has_spark() -> bool:
    """One that is too old counts as none: it may be there for the user's own jobs."""
    try:
        from pyspark_kafkalite import check_pyspark

        check_pyspark()
    except ConfigError:
        return False
    return True


def _stream(stage: Stage, producer: Producer, bursts: int) -> None:
    stage.screen.await_("Sending")
    for _ in range(bursts):
        stage.write(producer, TOPIC, stage.next_events(_BURST))
        stage.screen.linger(0.04)


def _kill_a_leader(stage: Stage, producer: Producer) -> int:
    cluster, (victim, _, controller) = stage.cluster, stage.cast()
    index = next(view.state.partition for view in stage.views(TOPIC) if view.state.leader == victim)
    stage.step("The kill")
    stage.say(f"SIGKILL for broker {victim}, the leader of {TOPIC}-{index}, amid the writes.")
    stage.send(producer, TOPIC, stage.next_events(_BURST))
    killed_s = time.monotonic()
    cluster.broker(victim).kill()
    heir = cluster.leader(TOPIC, index, PATIENCE_S)
    election = ms_since(killed_s)
    stage.write(producer, TOPIC, stage.next_events(_BURST))
    failover = ms_since(killed_s)

    stage.step("The election")
    stage.say(
        f"Broker {heir} leads {TOPIC}-{index}, elected {election} after the kill. The controller, broker "
        f"{controller}, chose it from the ISR, so it has all that was acknowledged."
    )
    stage.say(f"Failover took {failover}, from the kill to new writes acknowledged.")
    return victim
