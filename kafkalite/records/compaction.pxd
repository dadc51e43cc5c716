cimport cython
from kafkalite.records.buffer cimport Buffer
from kafkalite.records.builder cimport varint_size, write_varint
from kafkalite.records.cursor cimport Cursor
from kafkalite.records.key_hash cimport KeyHash
from kafkalite.records.raw cimport address, copy, int64, load64, store64, uint64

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
