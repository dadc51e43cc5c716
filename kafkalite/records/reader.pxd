cimport cython
from kafkalite.records.cursor cimport Allowance, Cursor
from kafkalite.records.raw cimport bytes_at, text_at

@cython.final
cdef class Record:
    cdef readonly object topic
    cdef readonly long long offset, timestamp
    cdef readonly int partition
    cdef bint _has_log_append_time
    cdef public object key, value
    cdef list _headers
