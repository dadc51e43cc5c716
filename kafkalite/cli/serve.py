"""`kafkalite serve`: this process becomes one broker."""

import os
import traceback
from typing import NoReturn

import uvloop

from kafkalite.api.errors import ConfigError, StartError
from kafkalite.cli.terminal import FAILED, report
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.process import prepare_process
from kafkalite.server import Server


def run_broker(config: BrokerConfig) -> NoReturn:
    async def serve() -> None:
        server = Server(config)
        async with server.running():
            await server.ended()

    prepare_process()
    code = FAILED
    try:
        uvloop.new_event_loop().run_until_complete(serve())
        code = 0
    except (ConfigError, StartError) as error:
        report(error)
    except Exception:
        traceback.print_exc()
    finally:
        # Python's own exit would wait for worker threads, which may be stuck on a disk or on ZooKeeper.
        os._exit(code)
