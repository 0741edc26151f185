# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "opentelemetry-exporter-otlp-proto-http==1.46.2",
#     "opentelemetry-sdk==1.46.2",
#     "pydantic-ai-slim==2.85.0",
# ]
# ///
"""Two conversations of a Pydantic AI agent sell from one stock at once, and one sale is lost.

The model is a script, so this needs no key. The spans go wherever the OTEL_EXPORTER_OTLP_TRACES_* variables say.
"""

import asyncio
import sqlite3
import uuid

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import (
    Agent,
    ModelMessage,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.models.function import AgentInfo, FunctionModel

SKU = "SKU-42"
store = sqlite3.connect(":memory:")


async def get_stock(sku: str) -> dict[str, object]:
    """Says how many of an item are in stock."""
    (count,) = store.execute("SELECT count FROM stock WHERE sku = ?", [sku]).fetchone()
    return {"sku": sku, "count": count}


async def set_stock(sku: str, count: int) -> dict[str, object]:
    """Sets how many of an item are in stock."""
    store.execute("UPDATE stock SET count = ? WHERE sku = ?", [count, sku])
    return {"ok": True}


async def sell(amount: int, thinking_seconds: float) -> None:
    async def model(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
        match [part.content for message in messages for part in message.parts if isinstance(part, ToolReturnPart)]:
            case []:
                return ModelResponse([ToolCallPart("get_stock", {"sku": SKU})])
            case [{"count": int(count)}]:
                await asyncio.sleep(thinking_seconds)
                return ModelResponse([ToolCallPart("set_stock", {"sku": SKU, "count": count - amount})])
            case [_, _]:
                return ModelResponse([ToolCallPart("get_stock", {"sku": SKU})])
            case _:
                return ModelResponse([TextPart(f"Sold {amount}.")])

    clerk = Agent(FunctionModel(model), name="clerk", tools=[get_stock, set_stock])
    await clerk.run(f"Sell {amount} of {SKU}.", conversation_id=str(uuid.uuid4()))


async def main() -> None:
    provider = TracerProvider(resource=Resource.create({"service.name": "shop-agent"}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    Agent.instrument_all()

    store.execute("CREATE TABLE stock AS SELECT ? AS sku, 100 AS count", [SKU])
    await asyncio.gather(sell(5, thinking_seconds=0.5), sell(3, thinking_seconds=1.5))
    print(f"There were 100, and 5 and 3 were sold. The store has {(await get_stock(SKU))['count']}.")
    provider.shutdown()


if __name__ == "__main__":
    asyncio.run(main())
