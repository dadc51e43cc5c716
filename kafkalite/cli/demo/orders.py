"""The demo's events."""

import json
from typing import NamedTuple

TOPIC = "orders"
STATUSES = ("created", "paid", "shipped", "delivered")
ORDER_COUNT = 5000
_ORDERS_PER_STEP = 400  # that are created while an earlier one moves on by one status


class OrderEvent(NamedTuple):
    key: bytes
    value: bytes


def order_events() -> list[OrderEvent]:
    """As they happen: many orders are under way at any moment, so a failover falls in the middle of them."""
    steps = sorted(
        (order + step * _ORDERS_PER_STEP, order, status)
        for order in range(ORDER_COUNT)
        for step, status in enumerate(STATUSES)
    )
    return [
        OrderEvent(f"order-{order}".encode(), json.dumps({"order": order, "status": status}).encode())
        for _, order, status in steps
    ]
