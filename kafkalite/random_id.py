"""The ids of clusters, topics, directories and processes."""

import base64
import os


def random_id() -> str:
    """128 bits, as Kafka writes them. None starts with a dash, which would look like an option."""
    text = base64.urlsafe_b64encode(os.urandom(16)).decode().rstrip("=")
    return random_id() if text.startswith("-") else text
