cimport cython
from kafkalite.records.cursor cimport Cursor
from kafkalite.records.raw cimport address, copy, int64, load64, store64, uint64

@cython.final
cdef class KeyHash:
    cdef unsigned long long secret0, secret1, v0, v1, v2, v3
    cdef readonly long long low, high

    cdef void digest(self, unsigned char* data, Py_ssize_t start, Py_ssize_t size) noexcept nogil
    cdef inline void _absorb(self, unsigned long long word) noexcept nogil
    cdef inline void _mix(self, int rounds) noexcept nogil

@cython.final
cdef class OffsetMap:
    cdef KeyHash hash
    cdef bytearray table
    cdef unsigned char* slots
    cdef Py_ssize_t slot_count, max_slots, key_count

    cdef long long latest_offset(self, Cursor cursor) noexcept nogil
    cdef Py_ssize_t _slot_of_key(self, Cursor cursor) noexcept nogil
    cdef Py_ssize_t _slot_of(self, long long low, long long high) noexcept nogil
    cdef int _remember(self, Cursor cursor) except -1 nogil
    cdef int _resize(self, Py_ssize_t slot_count) except -1
