"""`wattherd decide`: the controller as a filter of JSON lines."""

import json
import math
import sys
from pathlib import Path
from typing import Any

import click

from wattherd.cli.options import site_option
from wattherd.control import Controller, Observation
from wattherd.errors import UserError
from wattherd.site import Site, read_site
from wattherd.site.faults import suggest

MAX_LINE = 16_000_000
LAST_TIME = 4e10
EXAMPLE = '{"time": 1767225600, "watts": {"mains": 4210.5}, "nodes": {"pc03": "running"}}'


@click.command()
@site_option
@click.option("--json", is_flag=True, expose_value=False, help="Changes nothing: the output is always JSON.")
def decide(site_path: Path) -> None:
    """Run the controller as a filter of JSON lines.

    Each line on standard input is answered with one line of orders. Work is taken to be always waiting.
    A line may also have "energy_wh": the counters of imported energy that came with its readings, by meter.
    "gpu_watts" gives what one card of each running node draws, and is answered with each card's "gpu_limit".
    "cpu_watts" and "cpu_limit" do the same for all of a node's processors.

    \b
    in:  {"time": 1767225600, "watts": {"mains": 4210.5}, "nodes": {"pc03": "running"}}
    out: {"start": ["pc04"], "stop": [], "duty": {"pc03": 0.62}, "reason": "…"}
    """
    site = read_site(site_path)
    controller = Controller(site)
    meters = {meter.name for meter in site.meters}
    for number, line in enumerate(iter(lambda: sys.stdin.buffer.readline(MAX_LINE), b""), 1):
        if not line.strip():
            continue
        try:
            decision = controller.decide(_observation(line, site, meters))
        except UserError as error:
            raise UserError(f"standard input, line {number}: {error}") from None
        answer: dict[str, Any] = {"start": decision.start, "stop": decision.stop, "duty": decision.duty}
        answer["reason"] = decision.reason
        optional = {"reasons": decision.reasons, "gpu_limit": decision.gpu_limit, "cpu_limit": decision.cpu_limit}
        answer |= {key: value for key, value in optional.items() if value}
        print(json.dumps(answer), flush=True)


def _observation(line: bytes, site: Site, meters: set[str]) -> Observation:
    if len(line) >= MAX_LINE:
        raise UserError(f"is longer than {MAX_LINE // 10**6} MB, which is the limit")
    try:
        message = json.loads(line, parse_int=float)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise UserError(f"is not a JSON object; write one such as {EXAMPLE}")
    time, watts, nodes = message.get("time"), message.get("watts") or {}, message.get("nodes") or {}
    if not isinstance(time, float) or not 0 <= time < LAST_TIME:
        raise UserError('"time" must be a number of seconds since 1970')
    if not isinstance(watts, dict) or not isinstance(nodes, dict):
        raise UserError(f'"watts" and "nodes" must be objects, as in {EXAMPLE}')
    energy = message.get("energy_wh") or {}
    if not isinstance(energy, dict):
        raise UserError('"energy_wh" must be an object, such as {"mains": 812345.6}')
    for name in (watts.keys() | energy.keys()) - meters:
        raise UserError(f"{site.path} has no meter {json.dumps(name)}; {suggest(name, meters, 'meters')}")
    for name, state in nodes.items():
        if name not in site.nodes:
            raise UserError(f"{site.path} has no node {json.dumps(name)}; {suggest(name, site.nodes, 'nodes')}")
        if state not in ("running", "stopped"):
            raise UserError(f'the state of {name} must be "running" or "stopped"')
    # A reading that is not a number is a faulty meter, which the controller must live through.
    readings = {name: value if isinstance(value, float) else math.nan for name, value in watts.items()}
    counters = {name: value for name, value in energy.items() if isinstance(value, float) and math.isfinite(value)}
    gpu_watts, cpu_watts = (_device_watts(message, key, site) for key in ("gpu_watts", "cpu_watts"))
    return Observation(time, readings, nodes, energy_wh=counters, gpu_watts=gpu_watts, cpu_watts=cpu_watts)


def _device_watts(message: dict[str, Any], key: str, site: Site) -> dict[str, float]:
    watts = message.get(key) or {}
    if not isinstance(watts, dict):
        raise UserError(f'"{key}" must be an object, such as {{"pc03": 231.5}}')
    for name in watts.keys() - site.nodes.keys():
        raise UserError(f"{site.path} has no node {json.dumps(name)}; {suggest(name, site.nodes, 'nodes')}")
    return {name: value for name, value in watts.items() if isinstance(value, float)}
