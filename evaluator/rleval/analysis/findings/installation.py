"""Findings about the libraries that a result was measured with."""

from collections.abc import Iterator

from rleval.analysis.findings.registry import Found, rule
from rleval.result.model import Result
from rleval.system.installation import TESTED_RAY, is_tested_ray, onnxruntime_clash


@rule("untested-ray")
def untested_ray(result: Result) -> Iterator[Found]:
    version = result.machine.get("versions", {}).get("ray")
    if version and not is_tested_ray(version):
        yield Found(
            f"This ran beside Ray {version}, and rleval is tested with {TESTED_RAY}. Before you "
            "publish its figures, check that the returns match those of your own evaluation.",
            ray=version,
        )


@rule("two-onnxruntimes")
def two_onnxruntimes(result: Result) -> Iterator[Found]:
    if clash := onnxruntime_clash(result.machine.get("versions", {})):
        yield Found(clash.on_one_line())
