"""The native producer.

The caller's thread writes records into batches (`accumulator`). The I/O thread sends them (`sender`),
keeps each partition in order (`pipeline`) and accounts for the outcomes (`ledger`).
Transactions have a side on each thread too: `transactions` and `transactor`.
"""

from kafkalite.client.producer.batch import RecordMetadata
from kafkalite.client.producer.delivery import Delivery
from kafkalite.client.producer.producer import AsyncProducer, Producer
from kafkalite.client.producer.settings import Partitioner

__all__ = ["AsyncProducer", "Delivery", "Partitioner", "Producer", "RecordMetadata"]
