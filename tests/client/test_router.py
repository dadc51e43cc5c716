import asyncio

import pytest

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
