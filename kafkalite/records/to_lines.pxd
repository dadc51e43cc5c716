from kafkalite.records.buffer cimport Buffer
from kafkalite.records.cursor cimport Cursor
from kafkalite.records.raw cimport address, bytes_at, text_at
