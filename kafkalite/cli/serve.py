"""`kafkalite serve`: this process becomes one broker."""

import os
import tempfile
import threading
import traceback
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

import uvloop

from kafkalite.api.errors import ConfigError, StartError
from kafkalite.cli.terminal import FAILED, report
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.config.kafka_file import OWN_ZOOKEEPER
from kafkalite.process import prepare_process
from kafkalite.server import Server

_CHECK_INTERVAL_S = 0.5


def run_broker(config: BrokerConfig) -> NoReturn:
    async def serve(config: BrokerConfig) -> None:
        server = Server(config)
        async with server.running():
            await server.ended()

    prepare_process()
    code = FAILED
    try:
        with ExitStack() as resources:
            if config.zookeeper_connect == OWN_ZOOKEEPER:
                config = _with_own_zookeeper(config, resources)
            uvloop.new_event_loop().run_until_complete(serve(config))
        code = 0
    except (ConfigError, StartError) as error:
        report(*str(error).split("\n"))
    except Exception:
        traceback.print_exc()
    finally:
        # Python's own exit would wait for worker threads, which may be stuck on a disk or on ZooKeeper.
        os._exit(code)


def _with_own_zookeeper(config: BrokerConfig, resources: ExitStack) -> BrokerConfig:
    """Its data is in the log directory, so that one volume holds all. Neither process outlives the other."""
    from kafkalite.cluster.launching import lock_data_dir, start_supervisor, start_zookeeper

    directory = Path(config.log_dirs, "zookeeper").absolute()
    lock = resources.enter_context(lock_data_dir(directory))
    with tempfile.TemporaryFile(dir=directory) as tally:  # of faults, of which there will be none
        supervisor, _ = start_supervisor(resources, lock, tally.fileno())
    zookeeper, address = start_zookeeper(resources, supervisor, directory, sync=True)
    stopping = threading.Event()
    resources.callback(stopping.set)

    def watch() -> None:
        try:
            while not stopping.wait(_CHECK_INTERVAL_S):
                zookeeper.check_is_running()
        except StartError as error:
            if not stopping.is_set():
                report(*str(error).split("\n"))
                os._exit(FAILED)

    threading.Thread(target=watch, name="zookeeper-watch", daemon=True).start()
    return BrokerConfig.parse(config.properties | {"zookeeper.connect": address})
