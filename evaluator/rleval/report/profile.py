"""The report of `rleval profile`: its answer, tables, CSV rows and plot."""

from collections.abc import Sequence
from typing import Any

from rleval.messages.figures import figure
from rleval.messages.text import printable
from rleval.report.document import Table
from rleval.report.view import first_columns
from rleval.result.model import Result
from rleval.result.profile import Layer, Part, Profile

NETWORK, CONNECTORS, ENV = "network", "connectors", "env"
#: Beyond this ratio of the layers' sum to the unprofiled pass, the report warns of the profiler.
PROFILER_COST_LIMIT = 1.2
#: The plot has a bar for this many of the slowest parts.
MAX_BARS = 15
GROUP_COLOURS = {NETWORK: "#0072B2", CONNECTORS: "#56B4E9", ENV: "#E69F00"}


def _groups(profile: Profile) -> dict[str, Sequence[Part]]:
    groups: dict[str, Sequence[Part]] = {
        NETWORK: profile.layers,
        CONNECTORS: profile.connectors,
        ENV: profile.wrappers,
    }
    return {name: parts for name, parts in groups.items() if parts}


def _total(parts: Sequence[Part]) -> float:
    return sum(part.us for part in parts)


def _share(us: float, total: float) -> str:
    return f"{us / total:.0%}" if total else "-"


def _slowest(parts: Sequence[Part]) -> Part:
    return max(parts, key=lambda part: part.us)


def answer(result: Result) -> list[str]:
    """Where the time goes, and what to shrink."""
    profile = Profile.model_validate(result.details)
    totals = {name: _total(parts) for name, parts in _groups(profile).items()}
    step = sum(totals.values())
    network = f"{figure(profile.forward_us)} us on {profile.runtime}"
    if len(totals) < 2:
        return [f"The network takes {network}. {_network_advice(profile)}"]
    ranked = sorted(totals, key=totals.__getitem__, reverse=True)
    shares = ", ".join(f"{name} {_share(totals[name], step)}" for name in ranked)
    advice = {NETWORK: _network_advice, CONNECTORS: _connector_advice, ENV: _env_advice}
    # What to shrink in the network is worth saying even where something else is slower.
    topics = [ranked[0], NETWORK]
    if profile.fast_env_helps:
        topics.append(ENV)
    opening = f"These parts of a step take {figure(step)} us: {shares}."
    return [opening, *(advice[topic](profile) for topic in dict.fromkeys(topics))]


def _network_advice(profile: Profile) -> str:
    total = _total(profile.layers)
    named = [layer for layer in profile.layers if layer.kind]
    if not named:
        return "It has no layer to shrink."
    slowest = _slowest(named)
    between = total - _total(named)
    share = f"{figure(slowest.us)} us, {_share(slowest.us, total)} of the network"
    if between > slowest.us:
        cure = ", which an export for onnx or c avoids" if profile.runtime == "torch" else ""
        return (
            f"{_share(between, total)} of the network's time is spent between its layers{cure}. "
            f"The slowest layer is {slowest.name} ({share})."
        )
    weighted = [layer for layer in named if layer.flops != 0]
    if weighted and slowest not in weighted:
        return (
            f"The slowest layer is {slowest.name} ({share}). Of those that multiply matrices, the "
            f"one to shrink is {_slowest(weighted).name}."
        )
    return f"The layer to shrink is {slowest.name} ({share})."


def _connector_advice(profile: Profile) -> str:
    slowest = _slowest(profile.connectors)
    return (
        f"The slowest connector is {slowest.name} ({figure(slowest.us)} us). "
        "Backends other than rllib leave out RLlib's own connectors, but run any of yours."
    )


def _env_advice(profile: Profile) -> str:
    *wrappers, simulator = profile.wrappers
    text = f"The simulator, {simulator.name}, takes {figure(simulator.us)} us"
    if wrappers:
        slowest = _slowest(wrappers)
        text += f", and the slowest wrapper, {slowest.name}, {figure(slowest.us)} us"
    if profile.fast_env_helps:
        return f"{text}; --fast-env skips the frames that the wrappers discard."
    return f"{text}."


def setting(result: Result) -> list[str]:
    profile = Profile.model_validate(result.details)
    lines = []
    if cpu := result.machine.get("cpu"):
        fast = " The env runs with --fast-env." if profile.env_settings.get("fast_env") else ""
        lines.append(f"Machine: {cpu}, on one thread.{fast}")
    if size := profile.model:
        work = "" if size.flops is None else f", {size.flops:,} FLOPs per observation"
        megabytes = figure(size.bytes / 1e6)
        lines.append(f"Network: {size.parameters:,} parameters ({megabytes} MB){work}.")
    memory = ["Memory:"]
    if profile.memory_mb is not None:
        memory.append(
            f"{figure(profile.memory_mb)} MB in a bare process, of which Python and ONNX Runtime "
            f"take {figure(profile.runtime_memory_mb)} MB."
        )
    lines.append(" ".join([*memory, profile.memory_remark or ""]).strip())
    if (total := _total(profile.layers)) > PROFILER_COST_LIMIT * profile.forward_us:
        lines.append(
            f"The layers sum to {figure(total)} us, and the unprofiled pass takes "
            f"{figure(profile.forward_us)} us: the profiler's own cost inflates layers this small."
        )
    return lines


def tables(result: Result) -> list[Table]:
    profile = Profile.model_validate(result.details)
    total = _total(profile.layers)
    everything = Layer(
        name="total",
        parameters=sum(layer.parameters for layer in profile.layers),
        flops=profile.model.flops if profile.model else None,
        us=total,
    )
    layers = [
        [
            layer.name,
            layer.kind,
            "x".join(map(str, layer.output_shape or ())),
            *(f"{count:,}" if count else "" for count in (layer.parameters, layer.flops)),
            figure(layer.us),
            _share(layer.us, total),
        ]
        for layer in (*profile.layers, everything)
    ]
    title = f"Layers on {profile.runtime}; unprofiled, a pass takes {figure(profile.forward_us)} us"
    headers = ["layer", "kind", "output", "parameters", "FLOPs", "us", "share"]
    return [
        Table(title, headers, layers, 3),
        _parts("Connectors in RLlib's sampler, per step", "connector", profile.connectors),
        _parts(f"{profile.env}, from the outside in, per step", "wrapper", profile.wrappers),
    ]


def _parts(title: str, word: str, parts: Sequence[Part]) -> Table:
    rows = [[part.name, figure(part.us), _share(part.us, _total(parts))] for part in parts]
    return Table(title, [word, "own us", "share"], rows)


def rows(result: Result) -> list[dict[str, Any]]:
    """For CSV: one for each layer, connector and wrapper."""
    profile = Profile.model_validate(result.details)
    found = []
    for group, parts in _groups(profile).items():
        for part in parts:
            row = first_columns(result) | {"part": group} | part.model_dump()
            if isinstance(part, Layer):
                row["output_shape"] = "x".join(map(str, part.output_shape or ()))
            found.append(row | {"memory_mb": profile.memory_mb})
    return found


def plot(canvas: Any, result: Result) -> None:
    """Draws the slowest parts on the matplotlib figure `canvas`, in the order of the tables."""
    groups = _groups(Profile.model_validate(result.details))
    parts = [(group, part) for group, members in groups.items() for part in members]
    slowest = sorted(range(len(parts)), key=lambda i: -parts[i][1].us)[:MAX_BARS]
    parts = [parts[i] for i in sorted(slowest)]
    canvas.set_figheight(1.0 + 0.22 * len(parts))
    axes = canvas.subplots()
    for name, colour in GROUP_COLOURS.items():
        bars = {row: part.us for row, (group, part) in enumerate(parts) if group == name}
        if bars:
            drawn = axes.barh(list(bars), list(bars.values()), color=colour, label=name)
            axes.bar_label(drawn, [figure(us) for us in bars.values()], padding=2)
    axes.set_yticks(range(len(parts)), [printable(part.name)[-40:] for _, part in parts])
    axes.set_xlabel("Own time per step (µs)")
    axes.margins(x=0.12, y=0.02)
    axes.invert_yaxis()
    canvas.legend(loc="outside upper center", ncols=len(GROUP_COLOURS))
