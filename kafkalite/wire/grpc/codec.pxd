from kafkalite.records.raw cimport address, blank, bytes_at, copy, int32, int64, uint64
