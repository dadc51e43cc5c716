"""What every request shares: it names the type of its answer."""

from dataclasses import dataclass
from typing import Generic, TypeVar

R_co = TypeVar("R_co", covariant=True)

# Array elements in one request, at all depths together. Serving this many holds the loop for about a second;
# ten times as many would cost the broker its ZooKeeper session.
MAX_ELEMENTS = 50_000


class Request(Generic[R_co]):
    """A request that fails as a whole raises. One that fails in part has an `error` on each part."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Done:
    """The answer of a request that has nothing to report."""
