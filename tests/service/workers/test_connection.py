import asyncio

import uvicorn
from uvicorn.server import ServerState

from service.api.call import SEND_WHOLE
from service.workers.connection import Connection


async def echo(scope, receive, send):
    body = (await receive())["body"]
    if not scope[SEND_WHOLE](scope, b"content-length: %d\r\n" % len(body), body):
        headers = [(b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})


def test_replies_keep_their_order_and_an_idle_connection_is_closed():
    async def scenario():
        config = uvicorn.Config(echo, log_config=None, timeout_keep_alive=0.05, ws="none")
        server = await asyncio.get_running_loop().create_server(
            lambda: Connection(config, ServerState(), {}), "127.0.0.1", 0
        )
        async with server, asyncio.timeout(120):
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            writer.write(b"".join(request % body for body in (b"a", b"b", b"c")))
            replies = await reader.read()  # until the server closes it
            writer.close()
            await writer.wait_closed()
        return replies

    request = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\n\r\n%b"
    reply = b"HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\n%b"
    assert asyncio.run(scenario()) == b"".join(reply % body for body in (b"a", b"b", b"c"))
