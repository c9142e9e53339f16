"""`tiletools server`."""

from __future__ import annotations

import argparse
import contextlib
import json
import time
from collections.abc import Sequence
from typing import Any

import psutil

from tiletools.core.console.command import JSON_FORMAT
from tiletools.core.workers.lasting.joining import IDLE_SECONDS, is_loading, why_off
from tiletools.core.workers.lasting.rendezvous import Berth, berths, sweep

_LEAVING_SECONDS = 3


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    description = "Show or end the processes that keep TileLang loaded from one command to the next."
    parser = argparse.ArgumentParser(prog="tiletools server", description=description)
    parser.add_argument("action", choices=("status", "stop"), help="commands that are running go on after `stop`")
    parser.add_argument("--json", action="store_true", help="print one JSON object on stdout, and nothing else")
    args = parser.parse_args(argv)
    servers = [facts for each in berths() if (facts := _facts(each))]
    if args.action == "stop":
        _stop()
    if args.json:
        print(json.dumps({"format": JSON_FORMAT, "failure": None, "servers": servers, "off": why_off()}))
        return 0
    for each in servers:
        idle = f"it leaves in {max(IDLE_SECONDS - each['idle_seconds'], 0) / 60:.0f} min unless it is used"
        state = "stopped" if args.action == "stop" else f"running, {each['memory_bytes'] / 1e6:.0f} MB; {idle}"
        print(f"server {each['pid']} for {each['python']}: {state}")
    if not servers:
        print("No server is running." + (f" It is off: {why_off()}." if why_off() else ""))
    return 0


def _facts(berth: Berth) -> dict[str, Any] | None:
    with contextlib.suppress(psutil.Error):
        if server := berth.process():
            record = berth.record()
            idle = time.time() - record.get("used", time.time())
            memory = server.memory_info().rss
            return {"pid": server.pid, "python": record.get("python"), "memory_bytes": memory, "idle_seconds": idle}
    return None


def _stop() -> None:
    every = berths()
    servers = [*filter(None, map(Berth.process, every))]
    for server in servers:
        with contextlib.suppress(psutil.Error):
            server.terminate()
    deadline = time.monotonic() + _LEAVING_SECONDS
    while any(map(_is_alive, servers)) and time.monotonic() < deadline:
        time.sleep(0.02)
    for berth in every:
        with contextlib.suppress(psutil.Error):
            # One that has given up its berth waits for its commands, and then removes its files.
            if (stuck := berth.process()) and stuck in servers and not is_loading(berth, stuck):
                stuck.kill()
                psutil.wait_procs([stuck], 1)
        with berth.locked():
            if berth.process() in (None, *servers):
                berth.vacate()
        sweep(berth.stem.parent)


def _is_alive(server: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return bool(server.status() != psutil.STATUS_ZOMBIE)
    return False
