"""Measure rleval against its speed and accuracy targets. Run it on an idle machine.

Usage: .venv/bin/python scripts/benchmark.py [SECTION...]

Prints a Markdown table per section, and exits 1 if a target is missed.
"""

import argparse
import sys

from rleval.system.offline import stay_offline

stay_offline()

from benchmarks import (
    accuracy,
    calibration,
    capacity,
    delay,
    deployment,
    footprint,
    loaded,
    pairing,
    repeatability,
    scaling,
    speed,
    webgpu,
)

from rleval.result.machine import describe_machine

SECTIONS = {
    "repeatability": repeatability.figures,
    "policies": pairing.policies,
    "unpinned": pairing.unpinned,
    "within": pairing.within,
    "workers": pairing.workers,
    "processes": pairing.processes,
    "turns": pairing.turns,
    "speed": speed.figures,
    "planted": accuracy.planted_costs,
    "stopwatch": accuracy.against_stopwatches,
    "scaling": scaling.figures,
    "deployment": deployment.figures,
    "loaded": loaded.figures,
    "capacity": capacity.figures,
    "delay": delay.figures,
    "webgpu": webgpu.figures,
    "footprint": footprint.figures,
    "returns": footprint.return_episodes,
    "growth": footprint.growth,
    "timers": accuracy.timer_cost,
    "compare": calibration.figures,
    "compare-disturbed": calibration.beside_a_neighbour,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    names = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(names) - SECTIONS.keys():
        parser.error(f"no section {min(unknown)!r}; choose from {', '.join(SECTIONS)}")
    machine = describe_machine()
    print(f"{machine['cpu']}, {machine['cores']} cores, {machine['busy_percent']:.0f}% busy")
    missed = 0
    for name in names:
        print(f"\n## {name}\n\n| Figure | Measured | Target | Met |\n|---|---|---|---|", flush=True)
        for figure in SECTIONS[name]():
            missed += figure.met is False
            met = {True: "yes", False: "**no**", None: ""}[figure.met]
            print(f"| {figure.name} | {figure.measured} | {figure.target} | {met} |", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
