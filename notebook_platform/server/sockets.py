"""Closes a WebSocket once whoever opened it has signed out, or has lost a token or a role."""

from collections.abc import Callable
from contextlib import suppress

import anyio
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_POLL_SECONDS = 0.5


async def serve_while(
    is_allowed: Callable[[], bool], app: ASGIApp, scope: Scope, receive: Receive, send: Send
) -> None:
    """Serves a socket. No message goes out on it after `is_allowed` has turned false."""
    is_ended = False

    async def send_if_allowed(message: Message) -> None:
        if not is_ended and is_allowed():
            await send(message)

    async with anyio.create_task_group() as tasks:

        async def watch() -> None:
            nonlocal is_ended
            # Polling also sees what another process does, as `nbp tokens revoke`.
            while is_allowed():
                await anyio.sleep(_POLL_SECONDS)
            is_ended = True
            # The browser may have gone meanwhile.
            with suppress(OSError, RuntimeError):
                await send({"type": "websocket.close", "code": WS_1008_POLICY_VIOLATION})
            tasks.cancel_scope.cancel()

        tasks.start_soon(watch)
        await app(scope, receive, send_if_allowed)
        tasks.cancel_scope.cancel()
