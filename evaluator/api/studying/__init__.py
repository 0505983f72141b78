"""The parts of `rleval study`, which `api/studies.py` puts together."""
