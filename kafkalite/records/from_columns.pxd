from kafkalite.records.buffer cimport Buffer
from kafkalite.records.builder cimport BatchBuilder, lone_batch_size, write_sized, write_varint
from kafkalite.records.partitioner cimport partition_at
from kafkalite.records.raw cimport address, borrow, load32, load64
