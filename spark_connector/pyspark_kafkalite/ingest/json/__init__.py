"""JSON values to typed columns.

`scanner` finds where each member of an object lies, `decoder` sorts the members into columns, and `scalars`
converts a whole column at a time. Arrow's own JSON reader cannot serve: it gives no member's text, converts
nothing, and fails a whole batch for one value.
"""
