"""Start a private Ray cluster on loopback, or join the user's, and reserve room on it."""

import logging
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ray
from ray.util.placement_group import placement_group

from rleval.backends.devices.cuda import OTHER_VENDORS
from rleval.messages.errors import BadInput, NoGpu, summarize
from rleval.runner.spec import NICENESS
from rleval.system import ray_internals
from rleval.system.cores import too_many_workers

OBJECT_STORE_BYTES = 100 * 2**20
RESERVE_TIMEOUT_S = 15


def start_local_ray(scratch: Path, cores: int, verbose: bool = False) -> None:
    """The process must have had `private_cluster_settings` since before it imported Ray."""
    with ray_internals.without_api_server(), ray_internals.without_monitors(keep_logs=verbose):
        ray.init(
            address="local",
            num_cpus=cores,
            resources={"TPU": 0},  # Ray asks a cloud metadata address about any TPU it finds
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            log_to_driver=verbose,
            logging_level=logging.WARNING,
            **ray_internals.loopback_options(scratch / "ray"),
        )


def join_ray(address: str, modules: Sequence[Path], verbose: bool) -> None:
    """Join a running cluster, and ship `modules` to the workers that this job starts."""
    if "://" in address:
        raise BadInput(
            f"--address {address} is a URL, but rleval joins as a driver, not through Ray Client.",
            "Run it on a machine of the cluster, with the HOST:PORT that `ray start` printed.",
        )
    host, _, port = address.rpartition(":")
    try:
        if address != "auto":
            # Ray retries a dead address for minutes.
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        ray.init(
            address=address,
            log_to_driver=verbose,
            logging_level=logging.WARNING,
            runtime_env={
                "py_modules": [str(module) for module in modules],
                "excludes": ["__pycache__"],
                "env_vars": {"ORT_DISABLE_TELEMETRY": "1", NICENESS: "0"},
            },
        )
    except Exception as error:  # a bad address, version or token each raise their own kind
        raise BadInput(
            f"Cannot join a Ray cluster at {address!r} ({summarize(error, 800)}).",
            "Give --address the HOST:PORT that `ray start --head` printed, on a machine of that "
            "cluster, or leave it out to run locally.",
        ) from error


def reserve(workers: int, threads: int, on_gpu: bool, oversubscribe: bool) -> tuple[Any, int]:
    """A placement group, and the cluster's core count. Its bundles take the workers in turn.

    A bundle is one worker's cores, or a whole GPU with the cores of the workers that share it.
    Ray would pack shares of a GPU onto one card first, and leave the others idle.
    """
    resources = ray.cluster_resources()
    cores = int(resources.get("CPU", 0))
    gpus = int(resources.get("GPU", 0))
    if workers > cores and not (oversubscribe and cores):
        raise too_many_workers(workers, cores, "the cluster")
    if on_gpu and not gpus:
        raise NoGpu(
            "--device cuda needs 1 GPU or more, but the Ray cluster has 0.",
            f"Use --device cpu, or --address of a cluster with NVIDIA GPUs. {OTHER_VENDORS}",
        )
    each = min(threads, _share(cores, workers))
    bundles = [{"CPU": each}] * workers
    if on_gpu:
        cards = min(gpus, workers)
        bundles = [{"CPU": each * len(range(i, workers, cards)), "GPU": 1} for i in range(cards)]
    free = ray.available_resources()
    group = placement_group(bundles, strategy="SPREAD")
    if not group.wait(RESERVE_TIMEOUT_S):
        raise BadInput(
            f"{workers} workers need {len(bundles)} places with up to {bundles[0]}, but the "
            f"cluster has {free.get('CPU', 0):g} of {cores} cores and {free.get('GPU', 0):g} of "
            f"{gpus} GPUs free.",
            "Wait for its other jobs to end, or lower --workers or --threads.",
        )
    return group, cores


def _share(units: int, workers: int) -> float:
    """What each worker can have. Ray never splits a fraction across two units."""
    if units >= workers:
        return units // workers
    return (1000 // -(-workers // units)) / 1000
