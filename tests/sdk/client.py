"""The official SDK's client plays the 100, 95, 97 story through the gate, on each transport and generation.

Usage: client.py RACEMARK_BINARY
"""

import asyncio
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from mcp import Client, StdioServerParameters

RACEMARK = sys.argv[1]
GENERATIONS = {"legacy": "2025-11-25", "auto": "2026-07-28"}


async def play(server, mode, stock, streams=True):
    stock.write_text("100")
    sku, progress = {"sku": "SKU-42 ü"}, []

    async def note(done, _total, _message):
        progress.append(done)

    async with Client(server, mode=mode, read_timeout_seconds=60) as client:

        async def read():
            return (await client.call_tool("get_inventory_count", sku)).structured_content["count"]

        async def write(count):
            return await client.call_tool("update_inventory_count", sku | {"count": count}, progress_callback=note)

        assert client.protocol_version == GENERATIONS[mode]
        assert len((await client.list_tools()).tools) == 2
        assert (await client.read_resource("shop://hours")).contents[0].text == "9 to 5"
        seen = await read()
        stock.write_text("95")
        refusal = await write(seen - 3)
        assert refusal.is_error and "has changed since you read it" in refusal.content[0].text, refusal
        assert not (await write(await read() - 3)).is_error
    assert (stock.read_text(), progress) == ("92", [1] if streams else [])


async def race(url, mode, stock):
    """Two clients that look alike both read 100. The second to write must not pass on the first one's reads."""
    stock.write_text("100")
    sku = {"sku": "SKU-42"}
    async with Client(url, mode=mode) as ann, Client(url, mode=mode) as bob:
        for client in ann, bob:
            await client.call_tool("get_inventory_count", sku)
        assert not (await bob.call_tool("update_inventory_count", sku | {"count": 95})).is_error
        await bob.call_tool("get_inventory_count", sku)
        refusal = await ann.call_tool("update_inventory_count", sku | {"count": 97})
        assert refusal.is_error and "has changed since you read it" in refusal.content[0].text, refusal
    assert stock.read_text() == "95"


def serve(stack, command_on):
    """Starts a server on a free port, and returns its URL once it listens."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    process = stack.enter_context(subprocess.Popen(command_on(port)))
    stack.callback(process.kill)
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return f"http://127.0.0.1:{port}/mcp"
        time.sleep(0.05)
    raise RuntimeError(f"{process.args} exited")


def gate_before(stack, shop, *options):
    upstream = serve(stack, lambda port: [*shop, str(port), *options])
    return serve(stack, lambda port: [RACEMARK, "gate", "--listen", f"127.0.0.1:{port}", "--upstream", upstream])


with ExitStack() as stack:
    stock = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "stock"
    shop = [sys.executable, str(Path(__file__).with_name("shop.py")), str(stock)]
    transports = {
        "stdio": StdioServerParameters(command=RACEMARK, args=["gate", "--", *shop]),
        "HTTP with events": gate_before(stack, shop, "events"),
        "HTTP with JSON": gate_before(stack, shop, "json"),
        "HTTP with no sessions": gate_before(stack, shop, "stateless"),
    }
    for name, server in transports.items():
        for mode, version in GENERATIONS.items():
            asyncio.run(play(server, mode, stock, streams="JSON" not in name))
            if name != "stdio":
                asyncio.run(race(server, mode, stock))
            print(f"ok: {name}, {version}")
