from libc.string cimport memchr

from kafkalite.records.builder cimport BatchBuilder, lone_batch_size
from kafkalite.records.partitioner cimport partition_at
from kafkalite.records.raw cimport address, borrow, bytes_at

cdef inline Py_ssize_t find_byte(unsigned char* data, int byte, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    cdef unsigned char* found = <unsigned char*>memchr(data + start, byte, end - start)
    return end if found == NULL else found - data
