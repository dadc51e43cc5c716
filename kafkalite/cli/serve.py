"""`kafkalite serve`: this process becomes one broker."""

import os
import traceback
from pathlib import Path
from typing import NoReturn

import javaproperties
import uvloop

from kafkalite.cli import FAILED, report
from kafkalite.model.broker_config import BrokerConfig
from kafkalite.model.errors import ConfigError, StartError
from kafkalite.process import prepare_process
from kafkalite.server import Server


def read_config(path: Path) -> BrokerConfig:
    try:
        return BrokerConfig.parse(javaproperties.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except (ConfigError, javaproperties.InvalidUEscapeError) as error:
        raise ConfigError(f"{path}: {error}") from None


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
