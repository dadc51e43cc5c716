from kafkalite.records.raw cimport address, blank, bytes_at, copy, int32, int64, uint64
from kafkalite.wire.grpc.codec.fields cimport (
    BOOL, CALL_TAG, DOUBLE, ID_TAG, INT32, MESSAGE, RECORDS_TAG, SIZED, STRING, UINT32, Field, Layout
)
