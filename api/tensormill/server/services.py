"""What the routes work with."""

import asyncio
import time
from importlib.metadata import version
from typing import Annotated

from fastapi import Depends, Request
from redis.asyncio import Redis

from tensormill.server.dispatch import Dispatcher
from tensormill.server.events import Events
from tensormill_shared.catalog import Catalog
from tensormill_shared.ledger import Ledger
from tensormill_shared.ledger.connection import SOCKET_OPTIONS, connect
from tensormill_shared.ledger.roster import Roster
from tensormill_shared.records import Model
from tensormill_shared.settings import Settings
from tensormill_shared.store import open_store

_MODEL_SECONDS = 10
"""How long a name is trusted if the event that it changed is lost."""
_MAX_KNOWN_MODELS = 10_000


class Services:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.version = version("tensormill")
        self.redis = connect(settings.redis_url)
        self.ledger = Ledger(self.redis, settings)
        self.roster = Roster(self.redis)
        self.catalog = Catalog(open_store(settings))
        self.last_used = time.monotonic()
        self._known: dict[str, tuple[asyncio.Future[Model], float]] = {}
        streams = Redis.from_url(settings.redis_url, **SOCKET_OPTIONS)
        self.events = Events(streams, on_models_changed=self.forget_models)
        self.dispatcher = Dispatcher(streams, self.roster, settings)

    async def model(self, reference: str) -> Model:
        """Look a model up without asking the store on every call."""
        lookup, expires = self._known.get(reference, (None, 0))
        if lookup is None or expires < time.monotonic():
            if len(self._known) > _MAX_KNOWN_MODELS:
                self.forget_models()
            lookup = asyncio.ensure_future(asyncio.to_thread(self.catalog.model, reference))
            self._known[reference] = (lookup, time.monotonic() + _MODEL_SECONDS)
        try:
            return await lookup
        except BaseException:
            self._known.pop(reference, None)
            raise

    def forget_models(self) -> None:
        self._known.clear()


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Mill = Annotated[Services, Depends(_services)]
