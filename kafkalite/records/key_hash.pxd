cimport cython
from kafkalite.records.raw cimport address, int64, uint64

@cython.final
cdef class KeyHash:
    cdef unsigned long long secret0, secret1, v0, v1, v2, v3
    cdef readonly long long low, high

    cdef void digest(self, unsigned char* data, Py_ssize_t start, Py_ssize_t size) noexcept nogil
    cdef inline void _absorb(self, unsigned long long word) noexcept nogil
    cdef inline void _mix(self, int rounds) noexcept nogil
