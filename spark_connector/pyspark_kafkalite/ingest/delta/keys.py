"""Tells which keys are the same, though their bytes name or carry different schemas."""

from dataclasses import replace

import pyarrow as pa
from pyarrow import compute, types

from pyspark_kafkalite.ingest.decoding import Decoder, slices
from pyspark_kafkalite.ingest.json.decoder import JsonDecoder
from pyspark_kafkalite.ingest.layout import FileLayout
from pyspark_kafkalite.ingest.registry.decoder import RegistryDecoder

_DECODED = b"\0\xff"  # it would begin a negative schema id, so no framed key has it
_WRAPPER = JsonDecoder(
    pa.schema({"schema": pa.string(), "payload": pa.string()}), reject_unknown_fields=True, epoch_unit=None
)


class KeyIdentities:
    """An identity is bytes that are equal for equal keys. It holds for one commit, and is never stored.

    Keys that landed earlier are decoded again, so that they get the same types and defaults as new ones.
    """

    def __init__(self, layout: FileLayout, decoder: Decoder | None) -> None:
        framed = decoder.keys if isinstance(decoder, RegistryDecoder) else None
        self._framed = replace(framed) if framed else None  # a copy, since one that is used cannot be pickled
        self._may_be_wrapped = bool(layout.envelope)

    def of(self, keys: pa.ChunkedArray) -> pa.ChunkedArray:
        """A key that cannot be decoded is its own identity, and a null stays null."""
        if self._framed:
            width, identify = self._framed.row.width, self._by_fields
        elif self._may_be_wrapped and compute.any(compute.starts_with(keys, '{"schema"')).as_py():
            width, identify = 1, _by_payload
        else:
            return keys
        parts = [identify(chunk[each]) for chunk in keys.chunks for each in slices(chunk, width)]
        return pa.chunked_array(parts, pa.binary())

    def _by_fields(self, keys: pa.BinaryArray) -> pa.BinaryArray:
        assert self._framed
        decoded = self._framed.decode(keys)
        fields = map(_delimited, [*decoded.columns, decoded.unknown_fields])
        identities = compute.binary_join_element_wise(_DECODED, *fields, b"")
        return compute.if_else(compute.and_(keys.is_valid(), decoded.reasons.is_null()), identities, keys)


def _by_payload(keys: pa.BinaryArray) -> pa.BinaryArray:
    """Kafka Connect's JSON has the key's schema beside it."""
    schemas, payloads = _WRAPPER.decode_slice(keys).columns
    return compute.if_else(
        compute.and_(schemas.is_valid(), payloads.is_valid()), payloads.view(pa.binary()), keys
    )


def _delimited(values: pa.Array) -> pa.BinaryArray:
    """Each value's bytes after their length, so that several can be joined and still told apart."""
    kind = values.type
    if types.is_struct(kind):
        content = compute.binary_join_element_wise(b"", *map(_delimited, values.flatten()), b"")
    elif types.is_nested(kind):
        content = pa.array([repr(each).encode() for each in values.to_pylist()], pa.binary())
    elif types.is_boolean(kind):
        content = values.cast(pa.string()).cast(pa.binary())
    elif types.is_string(kind) or types.is_binary(kind):
        content = values.cast(pa.binary())
    else:
        content = values.view(pa.binary(kind.byte_width)).cast(pa.binary())
    lengths = compute.binary_length(content).cast(pa.string()).cast(pa.binary())
    return compute.if_else(values.is_valid(), compute.binary_join_element_wise(lengths, content, b":"), b"-")
