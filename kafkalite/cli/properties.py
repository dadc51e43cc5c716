"""A broker's settings as a user gives them: in a file, in the variables of Kafka's images, or with --set."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import javaproperties

from kafkalite.api.errors import ConfigError
from kafkalite.cli.terminal import report
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.config.kafka_file import KafkaFile
from kafkalite.config.unsupported_settings import ignored_settings

_PREFIX = re.compile("KAFKA_(CFG_)?")  # Bitnami's image has the longer one
_NOT_SETTINGS = re.compile(
    r"""KAFKA_( (\w+_)?OPTS | JMX_\w+ | (TOOLS_)?LOG4J_\w+ | VERSION | HOME | ENABLE_KRAFT
              | (KRAFT_)?CLUSTER_ID | SERVICE_(HOST|PORT\w*) | PORT_\d+_\w+ )""",
    re.VERBOSE,
)


def read_config(
    path: Path | None, overrides: Mapping[str, str] | None = None, ignored: Mapping[str, str] | None = None
) -> BrokerConfig:
    """Says what it changed, and what has no effect. `ignored` adds names to those, each with its reason."""
    source = f"{path} with --set" if path and overrides else path
    try:
        given = javaproperties.loads(path.read_text(encoding="utf-8-sig")) if path else {}
        file = KafkaFile(given | dict(overrides or {}))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except javaproperties.InvalidUEscapeError as error:
        raise ConfigError(f"{source}: {error}") from None
    except ConfigError as error:
        error.args = (f"{source}: {error}" if source else str(error),)
        raise
    report_ignored({}, file.ignored | dict(ignored or {}))
    for change in file.changes:
        report(change)
    return file.config


def read_variables() -> tuple[dict[str, str], dict[str, str]]:
    """The settings in KAFKA_* variables, and the reason for each other variable that Kafka's images read."""
    settings, ignored = {}, {}
    for variable, text in sorted(os.environ.items()):
        # Kubernetes sets KAFKA_PORT to an address, and KAFKA_SERVICE_HOST, for a service named kafka.
        if _NOT_SETTINGS.fullmatch(variable) or (variable == "KAFKA_PORT" and "://" in text):
            ignored[variable] = "it is for Kafka's JVM or its image, and is no broker setting"
        elif prefix := _PREFIX.match(variable):
            name = variable[prefix.end() :].lower()
            settings[re.sub("_{1,3}", lambda run: "._-"[len(run[0]) - 1], name)] = text
    return settings, ignored


def report_ignored(given: Mapping[str, str], others: Mapping[str, str] | None = None) -> None:
    names_by_reason = defaultdict(list)
    for name, reason in (ignored_settings(given) | dict(others or {})).items():
        names_by_reason[reason].append(name)
    if names_by_reason:
        lines = (f"  {', '.join(names)}: {reason}" for reason, names in names_by_reason.items())
        report("These have no effect here:", *lines)
