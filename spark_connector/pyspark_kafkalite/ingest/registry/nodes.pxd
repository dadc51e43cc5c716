cimport cython

@cython.final
cdef class Node:
    cdef int wire
    cdef Py_ssize_t size
    cdef bint keeps
    cdef str path
    cdef list children, branches, rivals
    cdef dict by_number
    cdef Py_ssize_t count
    cdef unsigned long long[::1] numbers
    cdef unsigned char[::1] is_valid

    cdef Py_ssize_t start(self, Py_ssize_t capacity) except -1
    cdef int reserve(self, Py_ssize_t capacity) except -1
    cdef int put(self, unsigned long long number, bint is_valid) except -1
    cdef int set_last(self, unsigned long long number) except -1
    cdef Py_ssize_t put_null(self) except -1
    cdef int truncate(self, Py_ssize_t count) except -1
