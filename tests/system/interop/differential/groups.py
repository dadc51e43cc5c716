"""Groups, their members and their committed offsets."""

from tests.listeners.kafka.client import committing, joining, with_ids
from tests.system.interop.differential.registry import script


def stable(s, **fields):
    """A group of one, and the fields by which its member is known."""
    group = s.name()
    member_id = s.ask("JoinGroup", 3 if not fields else 9, **joining(group, **fields)).member_id
    member = {"group_id": group, "generation_id": 1, "member_id": member_id}
    s.ask("SyncGroup", 4, **member, assignments=[{"member_id": member_id, "assignment": b"work"}])
    return group, member


def committed(s, topic):
    group = s.name()
    s.ask("OffsetCommit", **committing(group, topic, 3, metadata="note", leader_epoch=0))
    return group


def note_fetch(s, label, group, topics, require_stable=False, **member):
    """In the form of every version at once."""
    asked = {"group_id": group, "topics": topics}
    asked = with_ids(s, asked) if topics else asked
    s.note(label, **asked, groups=[asked | member], require_stable=require_stable)


@script("FindCoordinator")
def find_coordinator(s):
    def note(label, *keys, **fields):
        s.note(label, key=keys[0], coordinator_keys=list(keys), **fields)

    note("group", s.name())
    note("empty id", "")
    if s.version >= 1:
        note("transactional", s.name(), key_type=1)
    if s.version >= 4:
        note("several", s.name(), s.name())
        s.note("none", coordinator_keys=[])


@script("JoinGroup")
def join_group(s):
    group = s.name()
    first = s.note("first", **joining(group))
    s.note("with its id", **joining(group, first.member_id))
    s.note("stranger", **joining(group, "stranger"))
    s.note("stranger in a new group", **joining(s.name(), "stranger"))
    s.note("other protocol", **joining(group, protocols=["other"]))
    s.note("other protocol type", **joining(group, protocol_type="other"))
    s.note("no protocols", **joining(s.name(), protocols=[]))
    s.note("no protocol type", **joining(s.name(), protocol_type=""))
    s.note("empty id", **joining(""))
    s.note("short session", **joining(s.name(), session_timeout_ms=1))
    s.note("long session", **joining(s.name(), session_timeout_ms=2**31 - 1))
    if s.version >= 5:
        group, member = stable(s, group_instance_id="one")
        s.note("static member returns", **joining(group, group_instance_id="one"))
        s.note("its old self", **joining(group, member["member_id"], group_instance_id="one"))


def note_wrong_members(s, member):
    s.note("old generation", **member | {"generation_id": 0})
    s.note("stranger", **member | {"member_id": "stranger"})
    s.note("unknown group", **member | {"group_id": s.name()})
    s.note("empty id", **member | {"group_id": ""})
    _, static = stable(s, group_instance_id="one")
    s.note("fenced", **member | static | {"member_id": "stranger", "group_instance_id": "one"})


@script("SyncGroup")
def sync_group(s):
    group = s.name()
    member_id = s.ask("JoinGroup", 3, **joining(group)).member_id
    member = {"group_id": group, "generation_id": 1, "member_id": member_id}
    if s.version >= 5:
        s.note("no protocol", **member)
        s.note("other protocol", **member, protocol_type="test", protocol_name="other")
        member |= {"protocol_type": "test", "protocol_name": "range"}
    s.note("leader", **member, assignments=[{"member_id": member_id, "assignment": b"\xff work"}])
    s.note("again", **member)
    note_wrong_members(s, member)


@script("Heartbeat")
def heartbeat(s):
    _, member = stable(s)
    s.note("plain", **member)
    note_wrong_members(s, member)


@script("LeaveGroup")
def leave_group(s):
    def leaving(group, member_id, instance_id=None):
        members = [{"member_id": member_id, "group_instance_id": instance_id}]
        return {"group_id": group, "member_id": member_id, "members": members}

    group, member = stable(s)
    s.note("stranger", **leaving(group, "stranger"))
    s.note("plain", **leaving(group, member["member_id"]))
    s.note("again", **leaving(group, member["member_id"]))
    s.note("unknown group", **leaving(s.name(), "stranger"))
    s.note("empty id", **leaving("", "stranger"))
    if s.version >= 3:
        group, _ = stable(s, group_instance_id="one")
        s.note("fenced", **leaving(group, "stranger", "one"))
        s.note("by instance", **leaving(group, "", "one"))


@script("OffsetCommit")
def offset_commit(s):
    topic, (group, member), alone = s.topic(), stable(s), s.name()
    as_member = {"member_id": member["member_id"], "generation_id_or_member_epoch": 1}
    s.note("member", **committing(group, topic, 1, **as_member))
    s.note(
        "old generation", **committing(group, topic, 1, **as_member | {"generation_id_or_member_epoch": 0})
    )
    s.note("stranger", **committing(group, topic, 1, **as_member | {"member_id": "stranger"}))
    s.note("outsider", **committing(group, topic, 1))
    s.note("member of an unknown group", **committing(s.name(), topic, 1, **as_member))
    s.note("no group", **committing(alone, topic, 7, metadata=None, leader_epoch=3))
    s.note("long metadata", **committing(alone, topic, 8, metadata="x" * 5000))
    s.note("unknown topic", **committing(alone, s.name(), 1))
    s.note("unknown partition", **committing(alone, topic, 1, partition=5))
    s.note("empty id", **committing("", topic, 1))
    s.note("then a fetch", "OffsetFetch", group_id=alone, topics=None)


@script("OffsetFetch")
def offset_fetch(s):
    topic = s.topic(partitions=2)
    group, topics = committed(s, topic), [{"name": topic, "partition_indexes": [0, 1, 9]}]
    note_fetch(s, "some", group, topics, require_stable=True)
    note_fetch(s, "unknown group", s.name(), topics)
    note_fetch(s, "unknown topic", group, [{"name": s.name(), "partition_indexes": [0]}])
    note_fetch(s, "none", group, [])
    if s.version >= 2:
        note_fetch(s, "all", group, None)
    if s.version >= 8:
        s.note("several", groups=[{"group_id": id, "topics": None} for id in (group, committed(s, topic))])
    if s.version >= 9:
        note_fetch(s, "stranger in a classic group", group, topics, member_id="stranger", member_epoch=4)


@script("OffsetDelete")
def offset_delete(s):
    topic = s.topic()
    group, (busy, _) = committed(s, topic), stable(s)
    for label, (group_id, name) in {
        "unknown topic": (group, s.name()),
        "plain": (group, topic),
        "unknown group": (s.name(), topic),
        "group with members": (busy, topic),
        "empty id": ("", topic),
    }.items():
        s.note(label, group_id=group_id, topics=[{"name": name, "partitions": [{"partition_index": 0}]}])
    s.note("then a fetch", "OffsetFetch", group_id=group, topics=None)


@script("DescribeGroups")
def describe_groups(s):
    s.note("stable", groups=[stable(s)[0]])
    s.note("static", groups=[stable(s, group_instance_id="one")[0]])
    s.note("only offsets", groups=[committed(s, s.topic())])
    s.note("unknown", groups=[s.name()])
    s.note("operations", groups=[stable(s)[0]], include_authorized_operations=True)


@script("ListGroups")
def list_groups(s):
    stable(s), committed(s, s.topic())
    s.note("all")
    for state in ("Stable", "empty", "Nonsense"):
        s.note(state, states_filter=[state])
    for kind in ("Classic", "consumer", "Nonsense"):
        s.note(f"type {kind}", types_filter=[kind])


@script("DeleteGroups")
def delete_groups(s):
    group = committed(s, s.topic())
    s.note("plain", groups_names=[group])
    s.note("again", groups_names=[group])
    s.note("with members", groups_names=[stable(s)[0]])
    s.note("then a fetch", "OffsetFetch", group_id=group, topics=None)
