"""The generated tables of docs/kafka-clients.md. Run this module to rewrite them."""

import re
from pathlib import Path

from kafkalite.config.broker_config import WITHOUT_EFFECT
from kafkalite.config.settings import declared
from kafkalite.config.topic_config import NO_EFFECT, TopicConfig
from kafkalite.listeners.kafka.handlers import HANDLERS
from kafkalite.wire.kafka.messages import APIS

PAGE = Path(__file__).parents[3] / "docs/kafka-clients.md"


def calls():
    yield from ("| Key | Call | Versions |", "|---|---|---|")
    for key, api in sorted(APIS.items()):
        low, high = api.versions[0], api.versions[-1]
        yield f"| {key} | {api.name} | {low}{f' to {high}' if high > low else ''} |"


def topic_settings():
    reasons = {}
    for name, field in declared(TopicConfig).items():
        if (doc := field.metadata["doc"]).startswith(NO_EFFECT):
            reasons.setdefault(doc.removeprefix(NO_EFFECT), []).append(f"`{name}`")
    yield from ("| Topic setting | No effect, because |", "|---|---|")
    yield from (f"| {', '.join(names)} | {reason} |" for reason, names in reasons.items())


def broker_settings():
    return (f"- `{name}`" for name in WITHOUT_EFFECT)


def current_page():
    page = PAGE.read_text()
    for table in (calls, topic_settings, broker_settings):
        start, end = f"<!-- generated: {table.__name__} -->", "<!-- end -->"
        page, count = re.subn(f"{start}.*?{end}", "\n".join([start, *table(), end]), page, flags=re.DOTALL)
        assert count == 1
    return page


def test_every_advertised_call_has_a_handler():
    assert HANDLERS.keys() == APIS.keys()


def test_the_page_is_current():
    assert PAGE.read_text() == current_page(), "Run: python -m tests.listeners.kafka.test_docs"


if __name__ == "__main__":
    PAGE.write_text(current_page())
