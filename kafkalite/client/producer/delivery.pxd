cimport cython

@cython.final
cdef class Delivery:
    cdef object _receipt
    cdef Py_ssize_t _index
    cdef long long _timestamp_ms
