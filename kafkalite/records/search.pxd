from kafkalite.records.cursor cimport Cursor
