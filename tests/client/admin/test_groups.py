import pytest

from kafkalite import Admin, Consumer, ErrorCode, KafkaliteError, Producer
from tests.support.waiting import eventually


@pytest.fixture
def admin(shared_cluster):
    with Admin(shared_cluster.grpc_servers) as admin:
        yield admin


@pytest.fixture
def name(shared_cluster, admin, fresh_name):
    """Of a group, and of a topic whose partition 0 has records at the times 1000, 2000 and 3000."""
    admin.create_topic(fresh_name, partitions=2)
    with Producer(shared_cluster.grpc_servers) as producer:
        for timestamp in (1000, 2000, 3000):
            producer.send(fresh_name, b"x", partition=0, timestamp=timestamp)
    return fresh_name


def code_of(call, *arguments):
    with pytest.raises(KafkaliteError) as raised:
        call(*arguments)
    return raised.value.code


def test_a_group_with_a_member_is_described_and_cannot_be_reset_or_deleted(shared_cluster, admin, name):
    with Consumer(shared_cluster.grpc_servers, group_id=name) as consumer:
        consumer.subscribe([name])
        eventually(lambda: consumer.poll(timeout=0.1))
        group = admin.describe_group(name)
        assert (group.state, group.protocol, group.generation) == ("Stable", "range", 1)
        assert [(each.client_host, each.partitions) for each in group.members] == [
            ("/127.0.0.1", ((name, 0), (name, 1)))
        ]
        assert code_of(admin.reset_offsets, name, name, "latest") == ErrorCode.NON_EMPTY_GROUP
        assert code_of(admin.delete_group, name) == ErrorCode.NON_EMPTY_GROUP
    assert admin.describe_group(name).state == "Empty"


@pytest.mark.parametrize(
    ("target", "offset"),
    [
        ({"to": "earliest"}, 0),
        ({"to": "latest"}, 3),
        ({"to": {0: 2, 1: 0}}, 2),
        ({"timestamp": 1500}, 1),
        ({"timestamp": 9000}, 3),
    ],
)
def test_a_reset_moves_offsets_and_lag(admin, name, target, offset):
    expected = {(name, 0): offset, (name, 1): 0}
    assert admin.reset_offsets(name, name, **target) == admin.group_offsets(name) == expected
    assert admin.group_lag(name) == {(name, 0): 3 - offset, (name, 1): 0}


@pytest.mark.parametrize(
    ("to", "code"),
    [
        ("middle", ErrorCode.INVALID_REQUEST),
        ({0: 1, 1: -1}, ErrorCode.INVALID_REQUEST),
        ({0: 1, 2: 0}, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION),
    ],
)
def test_a_bad_reset_changes_nothing(admin, name, to, code):
    assert code_of(admin.reset_offsets, name, name, to) == code
    assert admin.group_offsets(name) == admin.group_lag(name) == {}


def test_groups_of_every_coordinator_are_listed_until_they_are_deleted(admin, name):
    ids = [f"{name}-{number}" for number in range(6)]
    for id in ids:
        admin.reset_offsets(id, name, "latest")
    assert len({admin.describe_group(id).coordinator for id in ids}) > 1
    admin.delete_group(ids[0])
    assert [id for id in admin.list_groups() if id in ids] == ids[1:]
    assert admin.group_offsets(ids[0]) == {}
    assert code_of(admin.describe_group, ids[0]) == ErrorCode.GROUP_ID_NOT_FOUND
    assert code_of(admin.delete_group, ids[0]) == ErrorCode.GROUP_ID_NOT_FOUND


def test_a_deleted_topic_takes_its_offsets_with_it(admin, name):
    admin.reset_offsets(name, name, "latest")
    admin.delete_topic(name)
    admin.create_topic(name)
    assert admin.group_offsets(name) == {}
