import asyncio
import gc

import pytest

from kafkalite import Consumer
from kafkalite.api.data import Fetched
from kafkalite.api.errors import InvalidRequestError
from kafkalite.client.io_thread import io_loop
from kafkalite.client.router import Router


def test_a_task_that_outlives_its_client_dials_nobody(shared_cluster):
    async def story():
        router = Router(shared_cluster.grpc_servers, request_timeout_s=30)
        await router.refresh()
        late = asyncio.create_task(router.connection(0, "unused so far"))
        await router.close()
        with pytest.raises(InvalidRequestError, match="closed"):
            await late

    asyncio.run_coroutine_threadsafe(story(), io_loop()).result()


@pytest.mark.parametrize("servers", ["grpc_servers", "bootstrap_servers"])
def test_a_fetch_is_freed_without_waiting_for_the_garbage_collector(shared_cluster, fresh_name, servers):
    shared_cluster.produce(fresh_name, [b"paid"])
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        with Consumer(getattr(shared_cluster, servers)) as consumer:
            consumer.assign([(fresh_name, 0)])
            assert consumer.poll(30)
            gc.collect()
        assert not [each for each in gc.garbage if isinstance(each, Fetched) and each.records]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
