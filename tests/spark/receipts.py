"""What version 0.1 stored when task 0 of micro-batch 0 wrote 0, 1 and 2, as keys and values, to "plain"."""

from kafkalite import Consumer
from tests.support.transacting import send, transactional

RECEIPT = {("__consumer_offsets", 0): 4054374035960627200, ("__transaction_state", 0): 16621896040}
OFFSETS = """v1
{"batchWatermarkMs":0,"batchTimestampMs":1798895046232,"conf":{}}
{"version": 1, "topics": {"NAME": {"id": "ID", "offsets": {"0": 3, "1": 3}}}, \
"origin": {"NAME": {"id": "ID", "offsets": {"0": 0, "1": 0}}}}"""


def leave_receipt(out, query):
    name = f"spark-write-{query}-0"
    with (
        transactional(out, transactional_id=name) as producer,
        Consumer(out.servers, group_id=name, enable_auto_commit=False) as group,
        producer.transaction(),
    ):
        send(producer, out, 0, 1, 2)
        producer.send_offsets(group, RECEIPT)
