cimport cython
from kafkalite.records.raw cimport address, blank, copy

@cython.final
@cython.no_gc
cdef class Buffer:
    cdef object allocator
    cdef readonly object store
    cdef unsigned char* data
    cdef readonly Py_ssize_t size
    cdef Py_ssize_t capacity

    cdef int grow(self, Py_ssize_t extra) except -1 nogil
    cdef int resize(self, Py_ssize_t capacity) except -1
    cdef int write(self, unsigned char* source, Py_ssize_t start, Py_ssize_t size) except -1 nogil
    cdef bytearray take(self)
