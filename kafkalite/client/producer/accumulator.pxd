cimport cython
from cpython.time cimport time_ns
from kafkalite.client.producer.delivery cimport Delivery
from kafkalite.records.builder cimport BatchBuilder
from kafkalite.records.partitioner cimport partition_for_key

@cython.final
cdef class PartitionQueue:
    cdef readonly object partition, batches
    cdef BatchBuilder builder
    cdef object receipt
    cdef Py_ssize_t last_size_bytes

    cdef int seal(self) except -1

@cython.final
cdef class TopicQueues:
    cdef readonly object name
    cdef list queues
    cdef readonly Py_ssize_t partition_count, max_bytes
    cdef readonly bint exists
    cdef public Py_ssize_t turn

@cython.final
cdef class Accumulator:
    cdef cython.pymutex lock
    cdef readonly dict topics
    cdef readonly Py_ssize_t used_bytes
    cdef readonly bint is_closing
    cdef object refusal
    cdef bint is_closed, hashes_keys, takes_turns
    cdef Py_ssize_t buffer_memory, batch_size
    cdef object key_serializer, value_serializer, partitioner, wake
    cdef set unsettled
    cdef list stirred

    cpdef object serialize_key(self, object key)
    cpdef object serialize_value(self, object value)
    cpdef Delivery offer(
        self, object name, object value, object key, object partition, object headers, object timestamp, object on_delivery
    )
    cpdef Delivery append(
        self, TopicQueues topic, object value, object key, object partition, object headers, object timestamp, object on_delivery
    )
    cpdef Py_ssize_t choose(self, TopicQueues topic, object key, object value) except -1
    cdef int _open(
        self, TopicQueues topic, PartitionQueue queue, long long timestamp_ms, object key, object value, object headers
    ) except -1
    cdef int _enqueue(self, PartitionQueue queue, BatchBuilder builder) except -1
