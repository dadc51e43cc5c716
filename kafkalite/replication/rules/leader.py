"""One partition's leader, for one epoch: who is in sync and what is committed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kafkalite.api.control import PartitionState

_REFUSAL_PAUSE_MS = 500


@dataclass(frozen=True, slots=True)
class Committed:
    high_watermark: int


@dataclass(frozen=True, slots=True)
class StoreIsr:
    isr: dict[int, int]


Effect = Committed | StoreIsr


@dataclass(slots=True)
class Follower:
    """What a leader knows of one follower. Within one broker epoch, `stored_offset` never falls."""

    # It has owed the records up to `owed_offset` since `owed_since_ms`, and owes nothing when that is None.
    owed_offset: int
    owed_since_ms: int | None
    broker_epoch: int | None = None  # None until its log is known to match, in this epoch
    stored_offset: int = 0
    start_offset: int = 0


@dataclass(slots=True, kw_only=True)
class Leader:
    """One partition's leader for one leader epoch. It decides the ISR and the high watermark.

    `high_watermark <= stored_offset <= end_offset`, and the watermark never falls.
    """

    state: PartitionState  # as ZooKeeper last confirmed it
    min_isr: int
    max_lag_ms: int
    live: Mapping[int, int]  # each live broker's epoch
    epoch_start_offset: int
    end_offset: int
    stored_offset: int
    high_watermark: int
    followers: dict[int, Follower] = field(default_factory=dict)
    # At most one write is in flight. Only a state with a higher version ends it: a lost reply proves nothing.
    proposed: dict[int, int] | None = None
    quiet_until_ms: int = 0

    @property
    def knows_watermark(self) -> bool:
        """Whether the watermark has reached this epoch's start.

        Until then, clients may have seen a higher one.
        """
        return self.high_watermark >= self.epoch_start_offset

    @property
    def joining_offset(self) -> int:
        """What a follower must have to join the ISR. A new leader's watermark can trail what is committed."""
        return max(self.high_watermark, self.epoch_start_offset)

    @property
    def takes_acks_all(self) -> bool:
        return len(self.state.isr) >= self.min_isr

    @property
    def is_short_of_replicas(self) -> bool:
        return len(self.state.isr) < min(self.min_isr, len(self.state.replicas))

    @property
    def replicated_offset(self) -> int:
        """Every assigned replica has passed it, in sync or not."""
        return min([self.high_watermark, *(follower.stored_offset for follower in self.followers.values())])

    @property
    def is_idle(self) -> bool:
        """Time alone will change nothing."""
        if self._can_drop_eligible:
            return False
        return self.proposed is None and all(
            follower.owed_since_ms is None if replica in self.state.isr else not self._has_caught_up(replica)
            for replica, follower in self.followers.items()
        )

    def on_state(self, state: PartitionState, *, min_isr: int, now_ms: int) -> list[Effect]:
        """Applies the controller's partition state. Call it first on a new leader."""
        if state.version > self.state.version and self.proposed is not None:
            if state.isr != self.proposed:
                self.quiet_until_ms = now_ms + _REFUSAL_PAUSE_MS
            self.proposed = None
        self.state, self.min_isr = state, min_isr
        self.followers = {
            replica: self.followers.get(replica) or Follower(self.end_offset, now_ms)
            for replica in state.replicas
            if replica != state.leader
        }
        return self.on_tick(now_ms=now_ms) + self._advance_watermark()

    def on_append(self, *, end_offset: int, stored_offset: int, now_ms: int) -> list[Effect]:
        self.end_offset = end_offset
        for follower in self.followers.values():
            if follower.owed_since_ms is None:
                follower.owed_offset, follower.owed_since_ms = end_offset, now_ms
        return self.on_stored(stored_offset)

    def on_stored(self, stored_offset: int) -> list[Effect]:
        self.stored_offset = stored_offset
        return self._advance_watermark()

    def on_progress(
        self, replica: int, broker_epoch: int, stored_offset: int, *, now_ms: int
    ) -> list[Effect]:
        follower = self.followers[replica]
        # B's stream breaks, and its last report arrives after those of its next stream, or its next life.
        # Within one life and one leader epoch, what B has stored never shrinks.
        if (broker_epoch, stored_offset) < (follower.broker_epoch or 0, follower.stored_offset):
            return []
        follower.broker_epoch, follower.stored_offset = broker_epoch, stored_offset
        if stored_offset >= self.end_offset:
            follower.owed_since_ms = None
        elif stored_offset >= follower.owed_offset or follower.owed_since_ms is None:
            follower.owed_offset, follower.owed_since_ms = self.end_offset, now_ms
        effects = [] if replica in self.state.isr else self.on_tick(now_ms=now_ms)
        return effects + self._advance_watermark()

    def on_tick(self, *, now_ms: int) -> list[Effect]:
        if self.proposed is not None or now_ms < self.quiet_until_ms:
            return []
        isr = dict(self.state.isr)
        for replica, follower in self.followers.items():
            if follower.owed_since_ms is not None and now_ms - follower.owed_since_ms > self.max_lag_ms:
                isr.pop(replica, None)
            elif replica not in isr and self._has_caught_up(replica):
                isr[replica] = self.live[replica]
        if isr == self.state.isr and not self._can_drop_eligible:
            return []
        self.proposed = isr
        return [StoreIsr(isr)]

    @property
    def _can_drop_eligible(self) -> bool:
        """Storing an ISR that is large enough also empties `eligible`, which frees the watermark."""
        return bool(self.state.eligible) and not self.is_short_of_replicas

    def _has_caught_up(self, replica: int) -> bool:
        follower = self.followers[replica]
        return (
            follower.broker_epoch is not None
            and follower.broker_epoch == self.live.get(replica)
            and follower.stored_offset >= self.joining_offset
        )

    def _advance_watermark(self) -> list[Effect]:
        state = self.state
        held = self.stored_offset
        # Until ZooKeeper answers, either set could supply the next leader: wait for both.
        for replica, follower in self.followers.items():
            if follower.stored_offset < held and (replica in state.isr or replica in (self.proposed or ())):
                held = follower.stored_offset
        if held <= self.high_watermark or state.eligible or self.is_short_of_replicas:
            return []
        self.high_watermark = held
        return [Committed(held)]
