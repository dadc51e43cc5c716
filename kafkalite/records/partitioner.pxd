from kafkalite.records.raw cimport address, int32, uint32

cpdef int murmur2(bytes key) except? -1
cpdef int partition_for_key(bytes key, int partition_count) except -1
cdef int partition_at(unsigned char* data, Py_ssize_t start, Py_ssize_t size, int partition_count) noexcept nogil
cdef int _murmur2_at(unsigned char* data, Py_ssize_t start, Py_ssize_t size) noexcept nogil
