"""Keeps this example's Ray from contacting other machines. Your own script does not need it."""

import contextlib
import os
import tempfile
from pathlib import Path

from rleval.system.offline import stay_offline

stay_offline()  # Ray reads these settings when it is imported


@contextlib.contextmanager
def cluster():
    import ray

    from rleval.runner.cluster import start_local_ray

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        start_local_ray(Path(scratch), cores=min(os.cpu_count() or 1, 3))
        try:
            yield
        finally:
            ray.shutdown()
