cimport cython

cdef int DOUBLE, INT64, UINT64, INT32, BOOL, STRING, MESSAGE, BYTES, UINT32
cdef unsigned int VARINT, FIXED64, SIZED, FIXED32
cdef unsigned long long RECORDS_TAG, CALL_TAG, ID_TAG

@cython.final
cdef class Layout:
    cdef object kind, join, split
    cdef list fields, by_number, zeros
    cdef bint is_tuple

@cython.final
cdef class Field:
    cdef str name
    cdef unsigned long long tag
    cdef int kind
    cdef Layout layout
    cdef object holder
    cdef bint is_optional, is_records
    cdef Py_ssize_t place
