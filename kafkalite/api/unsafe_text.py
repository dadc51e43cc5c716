"""Characters that are never shown as they are, in a terminal or in a page."""

BEYOND_C0 = r"\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"
"""For a pattern's character class: the later controls, and what reorders or breaks a line."""
