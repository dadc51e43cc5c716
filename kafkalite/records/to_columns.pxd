from kafkalite.records.buffer cimport Buffer
from kafkalite.records.cursor cimport Allowance, Cursor
from kafkalite.records.raw cimport address, copy, store32, store64, text_at
