"""The times that every reader of the files can hold: those of the years 1 to 9999."""

from datetime import date

_EPOCH = date(1970, 1, 1)
DAY_US = 86_400_000_000
FIRST_US = (date.min - _EPOCH).days * DAY_US
LAST_US = ((date.max - _EPOCH).days + 1) * DAY_US - 1
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}  # in each unit of an epoch number
