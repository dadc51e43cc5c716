cimport cython
from kafkalite.records.raw cimport address, int64, uint32, uint64

@cython.final
@cython.no_gc
cdef class Allowance:
    cdef readonly Py_ssize_t left_bytes
    cdef readonly object stop_offset
    cdef public Py_ssize_t whole_fetches

@cython.final
@cython.no_gc
cdef class Cursor:
    cdef Allowance allowance
    cdef bint is_hurried
    cdef object source
    cdef unsigned char* source_data
    cdef Py_ssize_t source_size

    cdef Py_ssize_t batch_start, batch_end
    cdef long long base_offset, last_offset_delta, base_timestamp, max_timestamp, record_count
    cdef int codec
    cdef bint is_control, has_log_append_time

    cdef object plain
    cdef unsigned char* data
    cdef Py_ssize_t body_start, body_end, position, limit
    cdef long long records_left
    cdef bint broken

    cdef Py_ssize_t record_start, record_end, after_timestamp, headers_start
    cdef long long offset_delta, offset, create_time, timestamp
    cdef Py_ssize_t key_start, key_size, value_start, value_size, header_count
    cdef Py_ssize_t header_key_start, header_key_size, header_value_start, header_value_size

    cdef bint next_batch(self) except -1
    cdef bint next_batch_in(self, long long start_offset, long long end_offset) except -1
    cdef int check_crc(self) except -1
    cdef int open(self) except -1
    cdef object body(self)
    cdef void rewind(self) noexcept nogil
    cdef bint next_record(self) except -1 nogil
    cdef void rewind_headers(self) noexcept nogil
    cdef void next_header(self) noexcept nogil
    cdef int _refuse(self, str reason) except -1 nogil
    cdef inline long long header_field(self, Py_ssize_t at, Py_ssize_t size) noexcept
    cdef inline long long _varint(self, int max_bits) noexcept nogil
    cdef inline Py_ssize_t _skip_bytes(self) noexcept nogil
