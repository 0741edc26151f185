"""Seeded inputs for the benchmark, written piece by piece so that this process stays small."""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

Json = dict[str, object]

EPOCH_NANOS = 1_772_445_600 * 10**9
MILLISECOND = 10**6
WORDS = (
    "the customer asked to change an order so check its state and the stock before you update "
    "anything then confirm what was done in one short sentence without guessing any value"
)
TOOLS = {
    "get_order": ["order_id"],
    "update_order": ["order_id", "status"],
    "get_inventory_count": ["sku"],
    "update_inventory_count": ["sku", "count"],
    "send_email": ["to", "subject", "body"],
}


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


@dataclass
class Call:
    id: str
    tool: str
    args: Json
    result: Json


@dataclass
class Run:
    """One agent's run, recorded in the OpenInference or the GenAI convention."""

    rng: random.Random
    number: int
    openinference: bool
    clock: int = 0
    spans: list[Json] = field(default_factory=list)

    def prose(self, words: int) -> str:
        return " ".join(self.rng.choices(WORDS.split(), k=words))

    def new_id(self) -> str:
        return self.rng.randbytes(8).hex()

    def span(self, span_id: str, parent: str, name: str, start: int, attributes: Json) -> None:
        session = "session.id" if self.openinference else "gen_ai.conversation.id"
        pairs = [
            {"key": key, "value": {"stringValue": value} if isinstance(value, str) else {"intValue": str(value)}}
            for key, value in {**attributes, session: f"conversation-{self.number}"}.items()
        ]
        self.spans.append(
            {
                "traceId": f"{self.number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128:032x}",
                "spanId": span_id,
                **({"parentSpanId": parent} if parent else {}),
                "name": name,
                "kind": 1,
                "startTimeUnixNano": str(start),
                "endTimeUnixNano": str(self.clock),
                "attributes": pairs,
                "status": {"code": 1},
                "flags": 256,
            }
        )

    def plan(self) -> list[list[Call]]:
        """The calls of each turn. One run in fifty shares its item with the run before."""
        sku, order = f"SKU-{self.number - (self.number % 50 == 0)}", f"A-{self.number}"
        count = 100 - self.rng.randint(1, 9)

        def call(tool: str, args: Json, result: Json) -> Call:
            return Call(f"call_{self.new_id()}", tool, args, result)

        reads = [call("get_inventory_count", {"sku": sku}, {"sku": sku, "count": 100, "note": self.prose(12)})]
        writes = [call("update_inventory_count", {"sku": sku, "count": count}, {"ok": True})]
        if self.number % 3 == 0:
            reads.append(call("get_order", {"order_id": order}, {"order_id": order, "status": "open"}))
            writes.append(call("update_order", {"order_id": order, "status": "packed"}, {"ok": True}))
        return [reads, writes, []]

    def model_attributes(self, history: list[Json], calls: list[Call]) -> Json:
        text = self.prose(25)
        schemas = [
            {
                "name": tool,
                "description": f"{tool.replace('_', ' ').capitalize()} in the shop's records.",
                "parameters": {"type": "object", "properties": {key: {"type": "string"} for key in keys}},
            }
            for tool, keys in TOOLS.items()
        ]
        parts: list[Json] = [{"type": "text", "content": text}]
        parts += [{"type": "tool_call", "id": c.id, "name": c.tool, "arguments": c.args} for c in calls]
        answer: Json = {"role": "assistant", "parts": parts}
        attributes: Json
        if self.openinference:
            attributes = {"openinference.span.kind": "LLM", "llm.model_name": "model-1", "llm.system": "openai"}
            attributes |= {"input.value": compact(history), "output.value": compact(answer)}
            for n, message in enumerate(history):
                attributes[f"llm.input_messages.{n}.message.role"] = message["role"]
                attributes[f"llm.input_messages.{n}.message.content"] = compact(message["parts"])
            for n, schema in enumerate(schemas):
                attributes[f"llm.tools.{n}.tool.json_schema"] = compact({"type": "function", "function": schema})
            attributes["llm.output_messages.0.message.content"] = text
            for n, c in enumerate(calls):
                stem = f"llm.output_messages.0.message.tool_calls.{n}.tool_call"
                attributes[f"{stem}.id"] = c.id
                attributes[f"{stem}.function.name"] = c.tool
                attributes[f"{stem}.function.arguments"] = compact(c.args)
            attributes |= {"llm.token_count.prompt": 412, "llm.token_count.completion": 57}
        else:
            attributes = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai"}
            attributes |= {"gen_ai.request.model": "model-1", "gen_ai.response.model": "model-1"}
            attributes |= {"gen_ai.input.messages": compact(history), "gen_ai.output.messages": compact([answer])}
            attributes |= {"gen_ai.tool.definitions": compact(schemas), "gen_ai.response.id": self.new_id()}
            attributes |= {"gen_ai.usage.input_tokens": 412, "gen_ai.usage.output_tokens": 57}
            attributes |= {"gen_ai.agent.name": "clerk", "server.address": "models.example.com", "server.port": 443}
        history.append(answer)
        return attributes

    def tool_attributes(self, call: Call) -> Json:
        description = f"{call.tool.replace('_', ' ').capitalize()} in the shop's records."
        if self.openinference:
            return {
                "openinference.span.kind": "TOOL",
                "tool.name": call.tool,
                "tool.description": description,
                "input.value": compact(call.args),
                "input.mime_type": "application/json",
                "output.value": compact(call.result),
                "output.mime_type": "application/json",
            }
        return {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.agent.name": "clerk",
            "gen_ai.tool.name": call.tool,
            "gen_ai.tool.description": description,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.call.arguments": compact(call.args),
            "gen_ai.tool.call.result": compact(call.result),
        }

    def record(self) -> list[Json]:
        began = self.clock = EPOCH_NANOS + self.number * 100 * MILLISECOND
        root = self.new_id()
        history: list[Json] = [
            {"role": role, "parts": [{"type": "text", "content": self.prose(words)}]}
            for role, words in [("system", 60), ("user", 20)]
        ]
        for calls in self.plan():
            turn, turn_began = self.new_id() if self.openinference else root, self.clock
            self.clock += self.rng.randint(300, 900) * MILLISECOND
            self.span(self.new_id(), turn, "chat model-1", turn_began, self.model_attributes(history, calls))
            start = self.clock + MILLISECOND
            self.clock = start + self.rng.randint(5, 60) * MILLISECOND
            for call in calls:
                self.span(self.new_id(), turn, f"execute_tool {call.tool}", start, self.tool_attributes(call))
                response = {"type": "tool_call_response", "id": call.id, "response": call.result}
                history.append({"role": "tool", "parts": [response]})
            if self.openinference:
                self.span(turn, root, "turn", turn_began, {"openinference.span.kind": "CHAIN"})
        agent: Json = (
            {"openinference.span.kind": "AGENT", "agent.name": "clerk", "output.value": compact(history)}
            if self.openinference
            else {"gen_ai.operation.name": "invoke_agent", "gen_ai.output.messages": compact(history)}
        )
        self.span(root, "", "invoke_agent clerk", began, agent)
        return self.spans


def batch(spans: list[Json]) -> str:
    names = {"service.name": "shop-agent", "host.name": "worker-1", "telemetry.sdk.language": "python"}
    resource = {"attributes": [{"key": key, "value": {"stringValue": value}} for key, value in names.items()]}
    return compact({"resource": resource, "scopeSpans": [{"scope": {"name": "agents"}, "spans": spans}]})


def write_otlp(path: Path, size: int) -> int:
    """Writes one OTLP document of at least `size` bytes, and returns its number of tool calls."""
    rng, runs, calls = random.Random(1), 0, 0
    with path.open("w") as file:
        file.write('{"resourceSpans":[')
        while file.tell() < size:
            spans = [span for n in range(runs, runs + 40) for span in Run(rng, n + 1, n % 2 == 0).record()]
            file.write(("," if runs else "") + batch(spans))
            runs += 40
            calls += sum(str(span["name"]).startswith("execute_tool") for span in spans)
        file.write("]}")
    return calls


def calls_apart(count: int) -> Iterator[Json]:
    """Sessions that each read and write an item. Two in every hundred lose an update between them."""
    for n in range(count // 2):
        item = n - (n % 100 == 1)
        sku, start = f"SKU-{item}", EPOCH_NANOS // MILLISECOND + n * 10
        read: Json = {"tool": "get_inventory_count", "args": {"sku": sku}, "result": {"count": 100}}
        write: Json = {"tool": "update_inventory_count", "args": {"sku": sku, "count": n % 97}, "result": "ok"}
        for step, call in enumerate([read, write]):
            times = {"start": start + step * 50, "end": start + step * 50 + 5}
            yield {"id": f"c{n}-{step}", "session": f"s{n}", **call, **times}


def calls_on_one_key(count: int) -> Iterator[Json]:
    """Reads and writes of one item that are all running at the same moment."""
    start = EPOCH_NANOS // MILLISECOND
    for n, call in enumerate(calls_apart(count)):
        args: Json = {"sku": "SKU-1", "count": n} if n % 2 else {"sku": "SKU-1"}
        yield {**call, "args": args, "start": start + n, "end": start + count + n}


def calls_after_a_batch_read(count: int) -> Iterator[Json]:
    """One session reads every item at once. Others then change each, and it overwrites them all."""
    skus, start = [f"SKU-{n}" for n in range(count)], EPOCH_NANOS // MILLISECOND
    items = [{"sku": sku, "count": 100, "note": WORDS} for sku in skus]
    yield {"session": "batch", "tool": "get_inventory_counts", "args": {"skus": skus}, "result": items, "start": start}
    for n, sku in enumerate(skus):
        steps: list[Json] = [
            {"session": f"s{n}", "tool": "get_inventory_count", "args": {"sku": sku}, "result": {"count": 100}},
            {"session": f"s{n}", "tool": "update_inventory_count", "args": {"sku": sku, "count": 95}},
            {"session": "batch", "tool": "update_inventory_count", "args": {"sku": sku, "count": 97}},
        ]
        yield from ({**call, "start": start + 10 * (3 * n + step + 1)} for step, call in enumerate(steps))


def write_calls(path: Path, calls: Iterator[Json]) -> None:
    with path.open("w") as file:
        file.writelines(compact(call) + "\n" for call in calls)
