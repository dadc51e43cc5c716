"""Keeps a consumer's metadata fresh, and tells its fetcher and its member."""

from collections.abc import Callable

from kafkalite.api.errors import KafkaliteError, UnavailableError
from kafkalite.client.consumer.inbox import Inbox, Outage
from kafkalite.client.refresher import Refresher
from kafkalite.client.router import Router


class Watch(Refresher):
    def __init__(self, router: Router, inbox: Inbox, max_age_s: float) -> None:
        super().__init__(self._refresh_and_tell, max_age_s=max_age_s)
        self.group_topics: frozenset[str] | None = frozenset()  # beside the assigned ones; None is all
        self.topic_errors: dict[str, KafkaliteError] = {}  # from the last refresh
        self.listeners: list[Callable[[], None]] = []  # called after each attempt
        self._router = router
        self._inbox = inbox
        self._outage = Outage()

    async def _refresh_and_tell(self) -> None:
        assigned = {partition.topic for partition in list(self._inbox.scans)}
        try:
            if self.group_topics is None:
                metadata = await self._router.refresh(None)
            else:
                metadata = await self._router.refresh(assigned | self.group_topics)
        except UnavailableError as error:
            self.hurry(self._inbox.note_failure(self._outage, f"no broker could be reached: {error}"))
        except KafkaliteError as error:
            self._inbox.post(error)
        else:
            self._outage.end()
            self.topic_errors = {topic.name: topic.error for topic in metadata.topics if topic.error}
            self._router.drop_departed()
        for listener in self.listeners:
            listener()
