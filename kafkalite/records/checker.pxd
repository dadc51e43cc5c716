cimport cython
from kafkalite.records.cursor cimport Cursor

@cython.final
cdef class BatchChecker:
    cdef readonly long long offset
    cdef readonly object flaw
    cdef readonly Py_ssize_t needed_bytes, blamed_bytes

    cdef long long epoch, end_offset, written_epoch, next_epoch_offset
    cdef bint gaps, crcs
    cdef object epochs, epoch_offsets
    cdef Py_ssize_t last_batch_bytes

    cdef object _flaw_of_next(self, Cursor cursor)
    cdef int _find_written_epoch(self, long long offset) except -1
