from kafkalite.records.buffer cimport Buffer
from kafkalite.records.builder cimport varint_size, write_varint
from kafkalite.records.cursor cimport Cursor
from kafkalite.records.offset_map cimport OffsetMap
from kafkalite.records.raw cimport int64
