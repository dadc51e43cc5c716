cimport cython

# One is made for every record, so it is kept from the cycle collector and its memory is reused.
@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Delivery:
    cdef object _receipt
    cdef Py_ssize_t _index
    cdef long long _timestamp_ms
