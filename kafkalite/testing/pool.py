"""Lends clusters to tests one at a time, and keeps those that can be made as good as new."""

import contextlib
import gc
import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kafkalite.access.authorizer import DENIED
from kafkalite.api.admin import DescribeConfigRequest
from kafkalite.api.errors import KafkaliteError
from kafkalite.api.ids import INTERNAL_TOPICS
from kafkalite.api.request import UNSUPPORTED_MARK
from kafkalite.cluster.cluster import Cluster

logger = logging.getLogger(__name__)

_MOST_IDLE = 3
_RESET_TIMEOUT_S = 15
_SHOWN_BYTES = 16 << 10
_SHOWN_REFUSALS = 50
# A cluster with any of these holds something that is the test's own.
_NOT_SHARED = ("data_dir", "zookeeper", "kafka_port", "grpc_port", "metrics_port", "broker_config")


class Loan:
    def __init__(self, cluster: Cluster, shape: str | None, lasting: object) -> None:
        self.cluster = cluster
        self.shape = shape  # None if no other test may have it
        self.lasting = lasting  # as it was when the cluster was new
        self.has_failed = False  # then pytest's traceback keeps the test's clients running
        self.size = len(cluster.brokers)
        self._log_starts = {each.id: each.log_file.stat().st_size for each in cluster.brokers}

    def logs(self) -> Iterator[tuple[str, str]]:
        """Titles and texts: what each broker has said and refused since the loan began, and the faults."""
        where = self.cluster.data_dir.name
        denials: Counter[str] = Counter()
        unsupported: Counter[str] = Counter()
        for broker in self.cluster.brokers:
            with contextlib.suppress(FileNotFoundError):  # the test has closed its cluster
                start = self._log_starts.get(broker.id, 0)
                denials.update(_marked(broker.log_file, start, DENIED))
                unsupported.update(_marked(broker.log_file, start, UNSUPPORTED_MARK))
                text = _tail(broker.log_file, start)
                yield f"Log of broker {broker.id} ({where})", text or "(nothing during this test)"
        if unsupported:
            yield f"Asked for, and not supported ({where})", _commonest(unsupported)
        if denials:
            yield f"Denied by ACLs ({where})", _commonest(denials)
        if faults := self.cluster.faults:
            yield f"Faults in force ({where})", "\n".join(map(repr, faults))


class Pool:
    def __init__(self) -> None:
        self._idle: list[Loan] = []  # the longest idle is first

    def lend(self, arguments: dict[str, Any]) -> Loan:
        shape = None if any(map(arguments.get, _NOT_SHARED)) else repr(sorted(arguments.items()))
        for idle in [each for each in self._idle if each.shape == shape]:
            self._idle.remove(idle)
            return Loan(idle.cluster, shape, idle.lasting)
        with contextlib.ExitStack() as unless_lent:
            cluster = unless_lent.enter_context(Cluster(**arguments))
            loan = Loan(cluster, shape, shape and _lasting_state(cluster))
            unless_lent.pop_all()
        return loan

    def take_back(self, loan: Loan) -> None:
        with contextlib.ExitStack() as unless_kept:
            unless_kept.callback(loan.cluster.close)
            if _reset(loan):
                self._idle.append(loan)
                unless_kept.pop_all()
        if len(self._idle) > _MOST_IDLE:
            self._idle.pop(0).cluster.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().cluster.close()


def _reset(loan: Loan) -> bool:
    cluster = loan.cluster
    is_changed = len(cluster.brokers) != loan.size or any(each.was_wiped for each in cluster.brokers)
    if loan.shape is None or loan.has_failed or cluster.is_closed or is_changed:
        return False
    gc.collect()  # a producer that only a cycle keeps alive would create its topics again
    try:
        cluster.heal(_RESET_TIMEOUT_S)
        cluster.empty(_RESET_TIMEOUT_S)
        return _lasting_state(cluster) == loan.lasting
    except (KafkaliteError, OSError) as error:
        logger.warning("The next test gets a new cluster, because this one could not be reset: %s", error)
        return False


def _lasting_state(cluster: Cluster) -> object:
    """What a test can change, and neither healing nor emptying puts back."""
    controller = cluster.broker(cluster.controller())
    settings = {topic: controller.ask(DescribeConfigRequest(topic)) for topic in INTERNAL_TOPICS}
    settings |= {str(each.id): each.ask(DescribeConfigRequest(None)) for each in cluster.brokers}
    return settings, {path: path.read_bytes() for path in cluster.data_dir.glob("security/*")}


def _commonest(texts: Counter[str]) -> str:
    return "\n".join(f"{text} ({count}x)" for text, count in texts.most_common(_SHOWN_REFUSALS))


def _marked(path: Path, start: int, mark: str) -> Iterator[str]:
    """What follows the mark on each line that has it."""
    with path.open("rb") as file:
        file.seek(start)
        for line in file:
            if text := line.decode(errors="replace").partition(mark)[2]:
                yield text.strip()


def _tail(path: Path, start: int) -> str:
    with path.open("rb") as file:
        skipped = max(0, path.stat().st_size - start - _SHOWN_BYTES)
        file.seek(start + skipped)
        text = file.read().decode(errors="replace").rstrip()
    return f"({skipped} bytes are left out)\n{text}" if skipped else text
