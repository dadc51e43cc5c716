import random

import pytest

from kafkalite.api import groups as model
from kafkalite.api.errors import ErrorCode, error_for
from kafkalite.coordinator.groups.rules.groups import Groups
from tests.coordinator.groups.rig import ORDERS, PAYMENTS, Rig, claim


class Crowd:
    """Clients that do anything at any time, under current ids or stale ones."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        pick = self.random.choice
        self.rig = Rig(group_initial_rebalance_delay_ms=pick([0, 300]), group_max_size=pick([2, 10]))
        self.rig.replicates = False
        self.calls, self.joins, self.syncs = [], [], []

    def someone(self):
        if (group := self.rig.describe()).members and self.random.random() < 0.7:
            current = self.random.choice(group.members)
            return model.Membership(current.member_id, group.generation, current.instance_id)
        told = [claim(call.value, instance) for call, instance in self.joins if call.value and not call.code]
        member = self.random.choice(told[-4:] or [model.Membership("stranger", 0)])
        return model.Membership(member.member_id, member.generation or 0, member.instance_id)

    def join(self, member_id, instance_id):
        pick = self.random.choice
        call = self.rig.join(
            member_id,
            instance_id=instance_id,
            protocols=pick(["a", "ab", "ba", "ab", "b"]),
            can_take_member_id=pick([True, False]),
            session_timeout_ms=pick([1000, 5000]),
            rebalance_timeout_ms=pick([0, 700, 2000]),
        )
        self.joins.append((call, instance_id))
        return call

    def sync(self, member):
        plan = dict.fromkeys(self.rig.member_ids(), self.random.randbytes(4))
        self.syncs.append((call := self.rig.sync(member, plan), member.generation))
        return call

    def cooperate(self):
        """Everyone takes the next step, so that rebalances also end well."""
        group = self.rig.describe()
        for each in group.members:
            if group.state == "PreparingRebalance":
                self.calls.append(self.join(each.member_id, each.instance_id))
            else:
                self.calls.append(self.sync(model.Membership(each.member_id, group.generation)))
        self.rig.wait(self.random.choice([0, 300]))

    def recreate_topic(self):
        self.rig.create_topic("payments")
        self.rig.tell(Groups.on_topics_gone)

    def act(self):
        rig, member, pick = self.rig, self.someone(), self.random.choice
        weights = {
            lambda: self.join(None, pick([None, None, "x", "y"])): 2,
            lambda: self.join(member.member_id, member.instance_id): 6,
            lambda: self.sync(member): 8,
            lambda: rig.heartbeat(member, pick([0, 400])): 3,
            lambda: rig.leave(member.member_id, member.instance_id): 1,
            lambda: rig.commit(pick([member, None]), {pick([ORDERS, PAYMENTS]): len(self.calls)}): 3,
            lambda: rig.ask(model.DeleteOffsetsRequest("g", (PAYMENTS,))): 0.3,
            lambda: rig.wait(pick([10, 300, 1500])): 3,
            lambda: rig.time_out_writes(error_for(ErrorCode.COORDINATOR_NOT_AVAILABLE, "timed out")): 1,
            rig.replicate: 6,
            self.cooperate: 8,
            self.recreate_topic: 0.2,
        }
        if call := self.random.choices(list(weights), list(weights.values()))[0]():
            self.calls.append(call)


@pytest.mark.parametrize("seed", range(30))
def test_all_are_answered_a_generation_has_one_assignment_and_the_log_agrees_with_memory(seed):
    crowd = Crowd(seed)
    rig = crowd.rig
    for _ in range(500):
        crowd.act()
    rig.replicates = True
    rig.replicate()
    rig.wait(60_000)

    assert all(call.value is not None for call in crowd.calls)
    plans = {(generation, call.value.assignment) for call, generation in crowd.syncs if not call.code}
    assert 0 < len(plans) == len(dict(plans))
    before = rig.describe(), rig.offsets()
    assert before[0].state == "Empty"
    assert list(rig.timers) == ["expiry"]
    rig.fail_over()
    assert (rig.describe(), rig.offsets()) == before
