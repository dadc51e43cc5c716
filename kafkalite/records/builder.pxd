cimport cython
from kafkalite.records.buffer cimport Buffer
from kafkalite.records.raw cimport address, bytes_at, copy, int64, uint64

cdef Py_ssize_t varint_size(long long number) noexcept nogil
cdef int write_varint(Buffer buffer, long long number) except -1 nogil
cdef int write_sized(Buffer buffer, unsigned char* source, Py_ssize_t start, Py_ssize_t size) except -1 nogil
cdef Py_ssize_t lone_batch_size(Py_ssize_t key_size, Py_ssize_t value_size, Py_ssize_t headers_size) noexcept nogil

@cython.final
@cython.no_gc
cdef class BatchBuilder:
    cdef Buffer buffer
    cdef readonly Py_ssize_t max_bytes, count, size_bytes
    cdef long long base_timestamp, max_timestamp
    cdef bint finished

    cpdef bint append(self, long long timestamp_ms, object key, object value, object headers) except -1
    cdef bint put(
        self,
        long long timestamp_ms,
        unsigned char* key,
        Py_ssize_t key_start,
        Py_ssize_t key_size,
        unsigned char* value,
        Py_ssize_t value_start,
        Py_ssize_t value_size,
        unsigned char* headers,
        Py_ssize_t headers_size,
    ) except -1 nogil
