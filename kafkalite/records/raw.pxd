# Memory and machine integers for compiled code. raw.py has the same functions for the interpreter.

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_FromStringAndSize
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.string cimport memcpy

cdef extern from "Python.h":
    void* PyList_GET_ITEM(object items, Py_ssize_t index) nogil

cdef inline unsigned char* address(object source) except? NULL:
    cdef Py_buffer view
    if type(source) is bytes:
        return <unsigned char*>PyBytes_AS_STRING(source)
    PyObject_GetBuffer(source, &view, PyBUF_SIMPLE)
    cdef unsigned char* data = <unsigned char*>view.buf
    PyBuffer_Release(&view)
    return data

cdef inline bytearray blank(Py_ssize_t size):
    return PyByteArray_FromStringAndSize(NULL, size)

cdef inline void copy(
    unsigned char* target, Py_ssize_t at, unsigned char* source, Py_ssize_t start, Py_ssize_t size
) noexcept nogil:
    memcpy(target + at, source + start, size)

cdef inline bytes bytes_at(unsigned char* data, Py_ssize_t start, Py_ssize_t size):
    return PyBytes_FromStringAndSize(<char*>data + start, size)

cdef inline str text_at(unsigned char* data, Py_ssize_t start, Py_ssize_t size):
    return PyUnicode_DecodeUTF8(<char*>data + start, size, "replace")

cdef inline long long load32(unsigned char* data, Py_ssize_t at) noexcept nogil:
    cdef int number
    memcpy(&number, data + at, 4)
    return number

cdef inline long long load64(unsigned char* data, Py_ssize_t at) noexcept nogil:
    cdef long long number
    memcpy(&number, data + at, 8)
    return number

cdef inline void store32(unsigned char* data, Py_ssize_t at, int number) noexcept nogil:
    memcpy(data + at, &number, 4)

cdef inline void store64(unsigned char* data, Py_ssize_t at, long long number) noexcept nogil:
    memcpy(data + at, &number, 8)

cdef inline int int32(long long number) noexcept nogil:
    return <int>number

cdef inline long long int64(unsigned long long number) noexcept nogil:
    return <long long>number

cdef inline unsigned int uint32(unsigned long long number) noexcept nogil:
    return <unsigned int>number

cdef inline unsigned long long uint64(unsigned long long number) noexcept nogil:
    return number

cdef inline void* borrow(list items, Py_ssize_t index) noexcept nogil:
    return PyList_GET_ITEM(items, index)
