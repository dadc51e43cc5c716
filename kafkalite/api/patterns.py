"""Clients' regular expressions, in the syntax of RE2, which Kafka uses too. Matching takes linear time."""

from typing import Any

from kafkalite.api.errors import ErrorCode, error_for

# RE2 takes at most one step for each instruction of a pattern and each character of a name.
STEPS_PER_TURN = 5_000_000
_PATTERN_BYTES = 1 << 20  # for its compiled form and RE2's cache of states
_MAX_UNICODE_CLASSES = 100  # RE2 expands each before it checks the size: 10,000 take most of a second


def compile_pattern(pattern: str) -> Any:
    import re2  # few brokers ever need it

    if pattern.lower().count("\\p") > _MAX_UNICODE_CLASSES:
        raise error_for(
            ErrorCode.INVALID_REGULAR_EXPRESSION,
            f"A pattern may have at most {_MAX_UNICODE_CLASSES} Unicode classes such as \\pL",
        )
    options = re2.Options()
    options.max_mem, options.log_errors, options.never_capture = _PATTERN_BYTES, False, True
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise error_for(
            ErrorCode.INVALID_REGULAR_EXPRESSION, f"{pattern!r:.300} is not in RE2's syntax: {cause:.300}"
        ) from None
