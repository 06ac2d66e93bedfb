import contextlib

import httpx
import pytest

from tests.service.harness import Api
from tunarag import SQLiteStore
from tunarag_service import ServiceOptions, create_app


@pytest.fixture
async def serve(tmp_path):
    """Serves tunables in this process. The apps of one test share a database, as replicas do."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(*tunables, tracer_provider=None, db=tmp_path / "served.db", **options):
            store = stack.enter_context(SQLiteStore(db))
            app = create_app(
                tunables,
                db=store,
                token="tok",
                options=ServiceOptions(**options),
                tracer_provider=tracer_provider,
            )
            await app.state.service.start()
            stack.push_async_callback(app.state.service.stop)
            client = httpx.AsyncClient(
                transport=httpx.ASGITransport(app),
                base_url="http://127.0.0.1",
                headers={"Authorization": "Bearer tok"},
            )
            api = Api(client, store)
            api.service = app.state.service
            return api

        yield start
