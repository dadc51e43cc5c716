"""A bare connection that keeps fetching, in a session or not."""

import itertools

from tests.listeners.kafka.client import Client, topic_id


class Reader(Client):
    """Fetches one topic by its id."""

    def __init__(self, broker, topic, *, in_session, plain_login=None):
        super().__init__(broker.kafka_address)
        if plain_login:
            self.ask("SaslHandshake", mechanism="PLAIN")
            assert not self.ask("SaslAuthenticate", auth_bytes=plain_login).error_code
        self.id, self.session_id = topic_id(self, topic), 0
        self._epochs = itertools.count() if in_session else itertools.repeat(-1)

    def start(self, offsets, **fields):
        positions = [
            {"partition": index, "fetch_offset": offset, "partition_max_bytes": 1 << 20}
            for index, offset in offsets.items()
        ]
        topics = [{"topic_id": self.id, "partitions": positions}]
        asked = {"max_wait_ms": 0, "min_bytes": 1, "topics": topics, "session_id": self.session_id}
        self.send("Fetch", 18, session_epoch=next(self._epochs), **asked | fields)

    def finish(self):
        response = self.receive()[1]
        assert not response.error_code
        self.session_id = response.session_id
        return {each.partition_index: each for topic in response.responses for each in topic.partitions}

    def read(self, offsets, **fields):
        self.start(offsets, **fields)
        return self.finish()
