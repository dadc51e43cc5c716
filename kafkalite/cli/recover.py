"""`kafkalite recover`: gathers the directories' reports, prints the plan, and carries it out if told to."""

import asyncio
import shutil
import socket
import subprocess
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from kafkalite.api.control import Topic
from kafkalite.api.entities import entity_type
from kafkalite.api.errors import ConfigError, InvalidRequestError, StartError, UnavailableError
from kafkalite.cli.terminal import counted, report, say, show_table
from kafkalite.cluster.cluster import HOST
from kafkalite.cluster.launching import lock_data_dir
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.metadata import znodes
from kafkalite.metadata.rules.known_cluster import KnownCluster
from kafkalite.random_id import random_id
from kafkalite.recovery.reports import encode_report, inspecting, read_report
from kafkalite.recovery.rules.plan import DirectoryReport, RecoveryPlan, plan_recovery
from kafkalite.recovery.zookeeper import Remains, Rewrite, read_remains
from kafkalite.wire.grpc.security import zookeeper_credentials
from kafkalite_zk.local import NotInstalled, server_command
from kafkalite_zk.session import Conflict, Denied, Disconnected, Session


@dataclass(frozen=True, slots=True)
class RecoverOptions:
    apply: bool
    missing: Collection[int]  # the brokers that the operator agrees to do without


def export(config: BrokerConfig, target: Path) -> None:
    with inspecting(Path(config.log_dirs)) as found:
        if found is None:
            raise InvalidRequestError(f"{config.log_dirs} is not the directory of a broker that has run")
        target.touch(0o600)
        if target.is_file():
            target.chmod(0o600)  # it holds users' salted credentials
        target.write_bytes(encode_report(found))
    say(f"Wrote the report of broker {found.broker_id}, with {counted(len(found.logs), 'log')}, to {target}.")


def recover_deployment(config: BrokerConfig, exported: Sequence[Path], options: RecoverOptions) -> None:
    with inspecting(Path(config.log_dirs)) as own:
        reports = [read_report(path) for path in exported]
        if own:  # it is newer than its export
            reports = [own, *(each for each in reports if each.directory_id != own.directory_id)]
        _check_one_cluster(reports, f"{config.log_dirs} and --report")
        asyncio.run(_recover(config, reports, options, None))


def recover_local(
    data_dir: Path, zookeeper: str | None, settings: Mapping[str, str], options: RecoverOptions
) -> None:
    directories = sorted(path for path in data_dir.glob("broker-*") if path.is_dir())
    if not directories:
        raise InvalidRequestError(f"{data_dir} has no broker's directory, such as broker-0")
    with ExitStack() as stack:
        stack.enter_context(lock_data_dir(data_dir))
        reports = [found for path in directories if (found := stack.enter_context(inspecting(path)))]
        _check_one_cluster(reports, str(data_dir))
        properties = {"broker.id": "0", "log.dirs": str(data_dir)}
        if (credentials := data_dir / "security" / "zookeeper.credentials").exists():
            properties["zookeeper.credentials.file"] = str(credentials)
        server = None
        if zookeeper is None:
            zookeeper, server = stack.enter_context(_own_zookeeper(data_dir, on_a_copy=not options.apply))
        config = BrokerConfig.parse({**settings, **properties, "zookeeper.connect": zookeeper})
        asyncio.run(_recover(config, reports, options, server))


@dataclass(frozen=True, slots=True)
class _OwnServer:
    process: "subprocess.Popen[bytes]"
    directory: Path  # the data directory's, even if the server runs on a copy


@contextmanager
def _own_zookeeper(data_dir: Path, *, on_a_copy: bool) -> Iterator[tuple[str, _OwnServer]]:
    with tempfile.TemporaryDirectory(prefix="kafkalite-") as scratch:
        own = data_dir / "zookeeper"
        directory = Path(scratch, "zookeeper") if on_a_copy else own
        if on_a_copy and own.exists():
            shutil.copytree(own, directory)
        with socket.socket() as finder:
            finder.bind((HOST, 0))
            port = finder.getsockname()[1]
        try:
            command = server_command(directory, port, sync=True)
        except NotInstalled as error:
            raise StartError(str(error)) from None
        quiet = subprocess.DEVNULL
        with subprocess.Popen(
            command, cwd=directory, stdin=quiet, stdout=quiet, stderr=quiet, umask=0o077
        ) as process:
            try:
                yield f"{HOST}:{port}", _OwnServer(process, own)
            finally:
                process.kill()


def _check_one_cluster(reports: Sequence[DirectoryReport], source: str) -> None:
    if not reports:
        raise InvalidRequestError(f"Nothing in {source} is from a broker that has run")
    seen: set[int] = set()
    for each in reports:
        if each.cluster_id != reports[0].cluster_id:
            raise InvalidRequestError(
                f"Broker {each.broker_id} is of cluster {each.cluster_id}, "
                f"but broker {reports[0].broker_id} is of cluster {reports[0].cluster_id}"
            )
        if each.broker_id in seen:
            raise InvalidRequestError(
                f"There are two reports of broker {each.broker_id}: give only the latest"
            )
        seen.add(each.broker_id)


async def _recover(
    config: BrokerConfig,
    reports: Sequence[DirectoryReport],
    options: RecoverOptions,
    server: _OwnServer | None,
) -> None:
    where = f"ZooKeeper at {config.zookeeper_connect}"
    credentials = zookeeper_credentials(config) if config.closes_zookeeper else None
    timeout_s = config.zookeeper_session_timeout_ms / 1000
    session = Session(config.zookeeper_connect, timeout_s, credentials)
    try:
        await _await_connection(session, config, server)
        remains = await read_remains(session)
        if remains.cluster_id not in (None, reports[0].cluster_id):
            raise InvalidRequestError(
                f"{where} holds cluster {remains.cluster_id}, but the brokers are of {reports[0].cluster_id}"
            )
        if not (lags := _find_lags(remains, reports)):
            say(f"ZooKeeper is not behind {_reporters(reports)}. Nothing to recover.")
            return
        plan = plan_recovery(reports, remains.known, config)
        _show(plan, lags, reports, remains.known)
        unconfirmed = " ".join(f"--missing {id}" for id in plan.missing if id not in options.missing)
        if not options.apply:
            say(f"Nothing was changed. To do this, add {' '.join(['--apply', *unconfirmed.split()])}.")
            return
        if unconfirmed:
            raise ConfigError(f"Nothing was changed. Give every broker's report, or else {unconfirmed}")
        if server is None:
            await _await_no_brokers(session, timeout_s)
        await Rewrite(session, plan, reports).run(remains, random_id())
        say("Recovered. Start the brokers.")
    except Denied:
        raise StartError(
            f"{where} refuses access: check zookeeper.credentials.file and inter.broker.secret.file"
        ) from None
    except (Conflict, Disconnected) as error:
        cause = str(error) or "the connection broke"
        raise UnavailableError(f"The work in {where} was cut short ({cause}): run it again") from None
    finally:
        await session.close()


async def _await_connection(session: Session, config: BrokerConfig, server: _OwnServer | None) -> None:
    timeout_s = config.zookeeper_connection_timeout_ms / 1000
    try:
        async with asyncio.timeout(timeout_s):
            while not session.changed.is_set():
                if server and server.process.poll() is not None:
                    raise StartError(
                        f"ZooKeeper cannot start from {server.directory}: move that away to do without it"
                    )
                await asyncio.sleep(0.02)
    except TimeoutError:
        raise StartError(
            f"ZooKeeper at {config.zookeeper_connect} did not answer within {timeout_s:g} s"
        ) from None


async def _await_no_brokers(session: Session, session_timeout_s: float) -> None:
    """A backup holds the registrations of its day, until their sessions expire."""
    if not (ids := znodes.broker_ids(await session.children(znodes.BROKER_IDS))):
        return
    report(f"Waiting for ZooKeeper to expire {_brokers(ids)}")
    try:
        async with asyncio.timeout(2 * session_timeout_s + 2):
            while ids := znodes.broker_ids(await session.children(znodes.BROKER_IDS)):
                await asyncio.sleep(0.1)
    except TimeoutError:
        raise InvalidRequestError(f"Nothing was changed. Stop {_brokers(ids)}, and export again") from None


def _find_lags(remains: Remains, reports: Sequence[DirectoryReport]) -> list[str]:
    if remains.cluster_id is None:
        return ["ZooKeeper holds no cluster."]
    if not remains.is_readable:
        return ["ZooKeeper's record of its controllers cannot be read, or a recovery was cut short."]
    return [
        f"ZooKeeper is behind broker {each.broker_id}: {lag}."
        for each in reports
        if remains.settled_lives.get(each.broker_id) != each.life and (lag := each.lag(remains.known))
    ]


def _show(
    plan: RecoveryPlan, lags: list[str], reports: Sequence[DirectoryReport], before: KnownCluster
) -> None:
    for lag in lags:
        say(lag)
    say(f"From the directories of {_reporters(reports)}, it will hold:")
    print()
    show_table([_describe(topic, before) for topic in plan.topics], "topic partitions change settings")
    print()
    if gone := sorted(before.topics.keys() - {topic.name for topic in plan.topics}):
        say(f"Deleted since the backup: {', '.join(gone)}")
    changed = Counter(map(entity_type, before.entities.news(plan.entities, full=True)))
    for type, count in sorted(changed.items()):
        say(f"Settings of {type} that change: {count}")
    warnings = list(plan.warnings)
    if plan.missing:
        warnings.insert(0, f"There is no report of {_brokers(plan.missing)}. What no other knows is left out")
    if not any(each.known.topics for each in reports):
        warnings.append("These brokers remember no settings, so check any that were changed after the backup")
    for warning in warnings:
        say(f"Warning: {warning}.")


def _describe(topic: Topic, before: KnownCluster) -> dict[str, object]:
    old = before.topics.get(topic.name)
    if old is None or old.id != topic.id:
        changes = ["new" if old is None else "replaced"]
    else:
        moved = any(
            tuple(each.replicas) != topic.state(index).replicas for index, each in old.partitions.items()
        )
        differences = {
            "settings": old.config != topic.config,
            "partitions": len(old.partitions) != len(topic.partitions),
            "replicas": moved,
        }
        changes = [name for name, differs in differences.items() if differs]
    settings = " ".join(f"{name}={value}" for name, value in sorted(topic.config.items()))
    return {"topic": topic.name, "partitions": len(topic.partitions), "change": changes, "settings": settings}


def _reporters(reports: Sequence[DirectoryReport]) -> str:
    return _brokers([each.broker_id for each in reports])


def _brokers(ids: Collection[int]) -> str:
    return f"broker{'s' * (len(ids) > 1)} {', '.join(map(str, sorted(ids)))}"
