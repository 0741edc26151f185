"""Times calls to the real MCP filesystem server, directly and through `racemark gate`.

Usage: python3 benches/gate.py [--binary PATH] [--rounds N], with mcp-server-filesystem on the PATH
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

FILES = 100
TEXT = "".join(f"line {number}: the quick brown fox jumps over the lazy dog\n" for number in range(80))
WARM_UP_ROUNDS = 10

Call = tuple[str, dict[str, object]]


class Connection:
    """A client that does as little as it can, so that none of its own time hides the gate's."""

    def __init__(self, prefix: list[str], folder: Path) -> None:
        self.files = [folder / f"{number}.txt" for number in range(FILES)]
        folder.mkdir()
        for file in self.files:
            file.write_text(TEXT)
        command, pipe = [*prefix, "mcp-server-filesystem", str(folder)], subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        self.sent = 0
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
        self.exchange([self.request("initialize", hello), self.request("tools/list", {})], at_once=1)

    def request(self, method: str, params: object) -> bytes:
        self.sent += 1
        return json.dumps({"jsonrpc": "2.0", "id": self.sent, "method": method, "params": params}).encode() + b"\n"

    def exchange(self, requests: list[bytes], at_once: int) -> float:
        """Returns the seconds that it took."""
        assert self.process.stdin and self.process.stdout
        responses: list[bytes] = []
        start = time.perf_counter()
        for first in range(0, len(requests), at_once):
            group = requests[first : first + at_once]
            self.process.stdin.write(b"".join(group))
            self.process.stdin.flush()
            responses.extend(self.process.stdout.readline() for _ in group)
        seconds = time.perf_counter() - start
        for response in responses:
            if json.loads(response)["result"].get("isError"):
                raise SystemExit(f"a call failed: {response!r}")
        return seconds

    def time_calls(self, call: Callable[[str, int], Call], turn: int, at_once: int) -> float:
        """Returns the seconds a call, over one call on each file."""
        calls = [call(str(file), turn) for file in self.files]
        requests = [self.request("tools/call", {"name": name, "arguments": arguments}) for name, arguments in calls]
        return self.exchange(requests, at_once) / FILES


def read(path: str, _turn: int) -> Call:
    return "read_text_file", {"path": path}


def edit(path: str, turn: int) -> Call:
    old = f"line {turn % 80}: the"
    return "edit_file", {"path": path, "edits": [{"oldText": old, "newText": old + " very"}]}


def replace(path: str, _turn: int) -> Call:
    return "write_file", {"path": path, "content": TEXT}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/racemark")
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()
    cases = [(call, at_once) for at_once in (1, 10) for call in (read, edit, replace)]
    with tempfile.TemporaryDirectory() as work:
        pair = [Connection([], Path(work, "plain")), Connection([options.binary, "gate", "--"], Path(work, "gated"))]
        # They take turns, so that a busy spell slows both alike.
        rounds = [
            [[connection.time_calls(call, turn, at_once) for connection in pair] for call, at_once in cases]
            for turn in range(WARM_UP_ROUNDS + options.rounds)
        ][WARM_UP_ROUNDS:]
        for connection in pair:
            connection.process.communicate()
    for (call, at_once), times in zip(cases, zip(*rounds, strict=True), strict=True):
        direct, gated = (statistics.median(column) * 1e6 for column in zip(*times, strict=True))
        print(f"{call.__name__:8} {at_once:2} at once: {direct:5.0f} µs direct, {gated:5.0f} µs gated, {gated / direct:.2f}")


if __name__ == "__main__":
    main()
