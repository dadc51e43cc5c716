"""Builds the JSON that keeps the parts of values which have no column, each at the place where it was."""

import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from pyspark_kafkalite.ingest.decoding import Vector, spread, validity

Members = tuple[pa.StringArray, Vector]  # `"name":value` texts, and the object that each belongs to


class Sorted(NamedTuple):
    values: pa.Array
    unknown: pa.StringArray | None = None  # for each value, as JSON, the parts of it that have no column


def members(name: str, unknown: pa.StringArray) -> Members:
    texts = joined(json.dumps(name, ensure_ascii=False), ":", unknown.drop_null())
    return texts, np.flatnonzero(validity(unknown))


def in_objects(parts: list[Members], size: int) -> pa.StringArray:
    """An object for each owner. It is null for one that has no member."""
    owners = np.concatenate([each for _, each in parts])
    order = np.argsort(owners, kind="stable")
    has_some = np.bincount(owners, minlength=size) > 0
    offsets = offsets_of(owners, size)[np.append(has_some, True)]
    lists = pa.ListArray.from_arrays(offsets, pa.concat_arrays([each for each, _ in parts]).take(order))
    return spread(joined("{", compute.binary_join(lists, ","), "}"), has_some)


def in_arrays(unknown: pa.StringArray, owners: Vector, size: int) -> pa.StringArray:
    """An array for each owner. It is null for one whose elements are all null."""
    has_none = np.bincount(owners[validity(unknown)], minlength=size) == 0
    lists = pa.ListArray.from_arrays(
        offsets_of(owners, size), unknown.fill_null("null"), mask=pa.array(has_none)
    )
    return joined("[", compute.binary_join(lists, ","), "]")


def offsets_of(owners: Vector, size: int) -> Vector:
    return np.append(0, np.bincount(owners, minlength=size).cumsum()).astype(np.int32)


def joined(*parts: pa.StringArray | str) -> pa.StringArray:
    return compute.binary_join_element_wise(*parts, "")
