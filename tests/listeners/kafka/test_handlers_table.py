from kafkalite.listeners.kafka.handlers import HANDLERS
from kafkalite.wire.kafka.messages import APIS


def test_every_advertised_call_has_a_handler():
    assert HANDLERS.keys() == APIS.keys()
