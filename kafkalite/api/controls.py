"""The controls of a local cluster, by name. The HTTP API, its commands and its checks all read this table."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Control:
    summary: str
    required: str = ""  # names of arguments, with spaces between
    optional: str = ""
    example: str = ""  # of its command's arguments


@dataclass(frozen=True, slots=True)
class Argument:
    kinds: tuple[type, ...]
    meaning: str


ARGUMENTS = {
    "a": Argument((int,), "A broker's id."),
    "api": Argument((str,), "Kafka's name for a request, such as Produce."),
    "b": Argument((int,), "Another broker's id."),
    "broker": Argument((int,), "Only on this broker."),
    "client_id": Argument((str,), "Only requests with this client id."),
    "config": Argument((dict,), "The topic's settings, as a JSON object."),
    "error": Argument((int, str), "The name or number of one of Kafka's errors."),
    "fault": Argument((int,), "A fault's number."),
    "group": Argument((str,), "A consumer group."),
    "id": Argument((int,), "A broker's id."),
    "name": Argument((str,), "The topic's name."),
    "partition": Argument((int,), "A partition's number."),
    "partitions": Argument((int,), "How many partitions."),
    "process": Argument((int, str), "A broker's id, or zookeeper."),
    "replication_factor": Argument((int,), "How many replicas."),
    "seconds": Argument((int, float), "For how long."),
    "timeout": Argument((int, float), "How many seconds to wait."),
    "times": Argument((int,), "How many times."),
    "to": Argument((int,), "The broker that takes over. Default: the next in sync."),
    "topic": Argument((str,), "A topic."),
    "transactional_id": Argument((str,), "In place of a group."),
    "user": Argument((str,), "Only this user's requests."),
}

_SCOPE = "topic partition group client_id user broker times"

CONTROLS = {
    "brokers": Control("Describe every broker."),
    "describe": Control("Describe a process.", "process", "", "1"),
    "kill": Control("Kill a process with SIGKILL, and wait until it is gone.", "process", "", "1"),
    "stop": Control("Have a process hand over its roles and exit.", "process", "", "1"),
    "start": Control("Start a process again. It waits until a broker serves.", "process", "", "1"),
    "restart": Control("Stop a process, and start it again.", "process", "", "zookeeper"),
    "pause": Control("Freeze a process with SIGSTOP, as a long stall would.", "process", "", "1"),
    "resume": Control("Let a paused process go on.", "process", "", "1"),
    "add_broker": Control("Start one more broker."),
    "expire_session": Control("End a broker's ZooKeeper session.", "id", "", "1"),
    "stall": Control("Block a broker's event loop.", "id seconds", "", "1 2.5"),
    "wipe_disk": Control("Kill a broker, and delete its data.", "id", "", "1"),
    "cut_power": Control("Kill a broker, and drop what it had not synced.", "id", "", "1"),
    "fill_disk": Control("Make a broker's writes fail.", "id", "", "1"),
    "cut_link": Control("Cut the link between two brokers.", "a b", "", "0 1"),
    "cut_zookeeper": Control("Cut a broker from ZooKeeper.", "id", "", "1"),
    "isolate": Control("Cut a broker from ZooKeeper and every other broker.", "id", "", "1"),
    "rejoin": Control("Lift a broker's isolation, and no other fault.", "id", "", "1"),
    "hold_follower": Control("Stop a broker's replication.", "id", "", "1"),
    "fail_requests": Control(
        "Answer requests with an error.", "api error", _SCOPE, "Produce NOT_ENOUGH_REPLICAS --times 3"
    ),
    "delay_replies": Control("Apply requests, and answer late.", "api seconds", _SCOPE, "Fetch 2"),
    "lose_replies": Control("Apply requests, and never answer.", "api", _SCOPE, "Produce --topic orders"),
    "faults": Control("List the faults in force."),
    "describe_fault": Control("Say how often a fault has fired.", "fault", "", "0"),
    "wait_for_fault": Control("Wait until a fault has fired.", "fault", "times timeout", "0 --times 2"),
    "lift": Control("End a fault.", "fault", "", "0"),
    "create_topic": Control(
        "Create a topic.", "name", "partitions replication_factor config timeout", "orders --partitions 3"
    ),
    "controller": Control("Wait for a live controller, and give its id.", "", "timeout"),
    "leader": Control("Wait for a live leader, and give its id.", "topic partition", "timeout", "orders 0"),
    "coordinator": Control(
        "Wait for a live coordinator, and give its id.",
        "",
        "group transactional_id timeout",
        "--group billing",
    ),
    "move_leader": Control("Move a partition's leader.", "topic partition", "to timeout", "orders 0"),
    "move_coordinator": Control(
        "Move a coordinator.", "", "group to transactional_id timeout", "--group billing"
    ),
    "force_rebalance": Control("Begin a rebalance of a group.", "group", "timeout", "billing"),
    "run_retention": Control("Delete now what a topic's retention allows.", "topic", "timeout", "orders"),
    "run_compaction": Control("Compact a topic now.", "topic", "timeout", "prices"),
    "wait_for_full_isr": Control("Wait until every replica is in sync.", "", "topic timeout"),
    "wait_for_zero_lag": Control("Wait until a group has caught up.", "group", "topic timeout", "billing"),
    "heal": Control("Lift every fault, start every process, and wait for full ISRs.", "", "timeout"),
    "empty": Control("Delete every topic, group, schema and ACL.", "", "timeout"),
}
