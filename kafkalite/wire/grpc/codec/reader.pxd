from kafkalite.records.raw cimport address, bytes_at, int32, int64, uint64
from kafkalite.wire.grpc.codec.fields cimport (
    BOOL, BYTES, CALL_TAG, DOUBLE, FIXED32, FIXED64, ID_TAG, INT32, INT64, MESSAGE, RECORDS_TAG, SIZED, STRING, UINT32, VARINT, Field, Layout
)
