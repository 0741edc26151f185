"""An MCP server on the official SDK. Its stock is a file, so that a till can sell behind the gate's back.

Usage: shop.py STOCK_FILE [PORT [json] [stateless]]
"""

import sys
from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field

shop = MCPServer("shop", log_level="ERROR")
stock = Path(sys.argv[1])
Sku = Annotated[str, Field(json_schema_extra={"x-mcp-header": "Sku"})]


@shop.tool(annotations={"readOnlyHint": True})
def get_inventory_count(sku: Sku) -> dict[str, int]:
    return {"count": int(stock.read_text())}


@shop.tool()
async def update_inventory_count(sku: Sku, count: int, context: Context) -> dict[str, bool]:
    await context.report_progress(1, 2)
    stock.write_text(str(count))
    return {"ok": True}


@shop.resource("shop://hours")
def hours() -> str:
    return "9 to 5"


if len(sys.argv) == 2:
    shop.run()
else:
    port, options = int(sys.argv[2]), sys.argv[3:]
    shop.run("streamable-http", port=port, json_response="json" in options, stateless_http="stateless" in options)
