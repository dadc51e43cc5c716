"""The native consumer.

Two sides share its state without locks. The caller's side (`consumer`, `reading`, `decoding`, `group`)
alone changes the assignment and moves positions. The I/O thread's side (`watch`, `fetcher`, `member`,
`offsets`) works ahead of it and leaves what it finds in the `inbox`.
"""

from kafkalite.client.consumer.consumer import AsyncConsumer, Consumer

__all__ = ["AsyncConsumer", "Consumer"]
