"""Build environments like those that users have, and run rleval in each.

  oldest     Python 3.11, Ray 2.49 and the lower bounds of setup.cfg. It takes the torch of
             constraints.txt, so point pip at a CPU build of that to save several GB.
  newest     Python 3.13, Ray 2.61, and the oldest torch as a CPU build. It needs micromamba.
  2.55.1     .venv with this Ray in place of its own. 2.55 means the last release of that line.
  every-ray  the same for each supported line of Ray, one after the other.
  wheel      an empty environment, and a wheel that was built in .venv.
  git        an empty environment, and the last commit through a git URL.
  cpu        an empty environment with the extra `cpu` alone, where `load_policy` plays a bundle.
  boards     no Python: the exported C for aarch64 under qemu, and built for a Cortex-M4.
  windows    the last commit under Wine: the commands, the corpus and the quick tests.
  pins       nothing runs: the pins must have wheels for Windows, Apple silicon and Linux on Arm.

They are built in .environments/, or in the folder that ENVIRONMENTS names.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from check_boards import check_boards
from check_pins import check_pins
from check_windows import Windows
from requirements import added_by, plain_install

from rleval.system.installation import NEWEST_RAY, OLDEST_RAY

ROOT = Path(__file__).resolve().parents[1]
FOLDER = Path(os.environ.get("ENVIRONMENTS") or ROOT / ".environments").resolve()
EVERY_RAY = [f"2.{minor}" for minor in range(OLDEST_RAY[1], NEWEST_RAY[1] + 1)]
#: What the user trained with. Installing rleval must not change these.
STACK = re.compile(r"(ray|torch|numpy|gymnasium|onnxruntime[\w-]*|opencv[\w-]*)==")
#: One checkpoint of each API stack. Both have a filter, which Ray's versions treat differently.
BOTH_STACKS = [
    ROOT / "tests/corpus" / case for case in ("new_ppo_pendulum_filter", "old_ppo_filter")
]
RLLIB_TESTS = [
    "tests/sources/test_rollouts.py",
    "tests/sources/test_rllib_phases.py",
    "tests/system/test_ray_internals.py",
]
#: An older pydantic would name the JSON fields otherwise, without a word.
SAVED_RESULTS_TEST = "tests/result/test_saved.py::test_a_result_opens_whole_and_renders"
PLAY_BUNDLE = """
import sys, numpy, rleval
policy, steps = rleval.load_policy(sys.argv[1]), numpy.load(sys.argv[1] + "/samples.npz")
for first, obs, reward, action in zip(*(steps[k] for k in ("first", "obs", "reward", "action"))):
    if first:
        policy.reset()
    assert policy.act(obs, reward) == action
"""


def call(*command: object, folder: Path = ROOT) -> None:
    subprocess.run(list(map(str, command)), cwd=folder, check=True)


class Environment:
    """A folder with a Python in it, and the things to do there."""

    def __init__(self, name: str) -> None:
        self.name, self.prefix = name, FOLDER / name
        self.python = self.prefix / "bin/python"

    def create(self, *options: str, base: str = sys.executable) -> None:
        if not self.python.exists():
            call(base, "-m", "venv", *options, self.prefix)

    def install(self, *requirements: object) -> None:
        pip = [self.python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        call(*pip, *requirements)

    def stack(self) -> list[str]:
        pip = [self.python, "-m", "pip", "list", "--format=freeze", "--disable-pip-version-check"]
        return [
            line for line in subprocess.check_output(pip, text=True).split() if STACK.match(line)
        ]

    def add_rleval(self) -> None:
        """As docs/install.md tells a user who has a stack already."""
        before = self.stack()
        self.install(ROOT, "pytest")
        if (after := self.stack()) != before:
            sys.exit(f"Installing rleval changed {' '.join(before)} into {' '.join(after)}.")

    def test(self, *options: str) -> None:
        # -P keeps the checkout off the path, so that the installed copy is the one that runs.
        pytest = [self.python, "-P", "-m", "pytest", "-q", "-p", "no:cacheprovider"]
        call(*pytest, *RLLIB_TESTS, *options)

    def rleval(self, *arguments: object, backends: tuple[str, ...] = ("rllib", "onnx")) -> None:
        """Outside the checkout, and beside a user's own evaluator.py.

        Every policy must run on each of these backends, and agree.
        """
        with tempfile.TemporaryDirectory() as scratch:
            saved = Path(scratch, "result.json")
            Path(scratch, "evaluator.py").write_text("raise SystemExit('not for rleval')")
            command = [self.python, "-m", "rleval", *arguments, "--out", saved]
            call(*command, folder=Path(scratch))
            result = json.loads(saved.read_text())
        ran = {(run["label"], run["backend"]) for run in result["runs"] if run["steps"]}
        wanted = {(each["label"], name) for each in result["checkpoints"] for name in backends}
        if ran != wanted:
            sys.exit(f"{self.name}: {arguments[0]} did not measure {sorted(wanted - ran)}.")
        if any(finding["code"] == "episodes-differ" for finding in result["findings"]):
            sys.exit(f"{self.name}: in {arguments[0]}, the backends played different episodes.")

    def measure_both_stacks(self) -> None:
        work = [*BOTH_STACKS, "--steps", 80, "--repeats", 2]
        self.rleval("latency", *work)
        self.rleval("forward", *work, "--batch-size", 4, backends=("torch", "onnx"))
        workers = ["--workers", 2, "--envs-per-worker", 2, "--oversubscribe"]
        self.rleval("throughput", *work, *workers, "--accept", "open-cluster")


def lower_bounds() -> dict[str, str]:
    lines = [*plain_install(), *added_by("all")]
    return dict(re.findall(r"^([\w-]+)>=([\d.]+)", "\n".join(lines), re.MULTILINE))


def pinned_torch() -> str:
    return re.findall(r"^torch==.*", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[0]


def build(environment: Environment) -> None:
    match environment.name:
        case "oldest":
            environment.create(base=os.environ.get("PYTHON", "python3.11"))
            oldest = [f"{name}=={low}" for name, low in lower_bounds().items() if name != "torch"]
            # Later versions of pyarrow fail to import beside numpy 1.
            environment.install("ray[rllib]==2.49.2", "pyarrow<21", pinned_torch(), *oldest)
            environment.add_rleval()
        case "newest":
            if not environment.python.exists():
                conda = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
                packages = ["python=3.13", "pip", f"pytorch-cpu={lower_bounds()['torch']}"]
                call(*conda, "--prefix", environment.prefix, *packages)
            environment.install(
                "ray[rllib]==2.61.0", "onnxruntime", "ale-py", "opencv-python-headless"
            )
            environment.add_rleval()
        case "wheel":
            shutil.rmtree(environment.prefix, ignore_errors=True)
            environment.create()
            with tempfile.TemporaryDirectory() as built:
                call(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", built, ROOT)
                environment.install(f"{next(Path(built).glob('*.whl'))}[all]")
        case "git":
            shutil.rmtree(environment.prefix, ignore_errors=True)
            environment.create()
            # Older releases of pip take no URL without a host.
            environment.install(f"rleval[all] @ git+file://localhost{ROOT.as_posix()}")
        case "cpu":
            shutil.rmtree(environment.prefix, ignore_errors=True)
            environment.create()
            environment.install(f"{ROOT}[cpu]")
        case version:
            # The libraries of .venv come after its own, so pip adds only what this Ray changes.
            environment.create("--without-pip")
            own = sysconfig.get_path("purelib", vars={"base": environment.prefix})
            borrowing = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
            Path(own, "borrowed.pth").write_text(borrowing)
            exact = version if version.count(".") == 2 else f"{version}.*"
            environment.install("--no-compile", "--no-warn-conflicts", f"ray[rllib]=={exact}")


def run(environment: Environment) -> None:
    print(f"== {environment.name}: {' '.join(environment.stack())}", flush=True)
    pong = ROOT / "checkpoints/pong"
    if environment.name == "cpu":
        bundle = ROOT / "tests/saved/3fdf8da/bundle-lstm"
        call(environment.python, "-P", "-c", PLAY_BUNDLE, bundle, folder=environment.prefix)
        return
    if environment.name in ("wheel", "git"):
        environment.rleval("latency", pong, "--env", "Pong")
        environment.rleval("throughput", pong, "--workers", 2)
        return
    if environment.name in ("oldest", "newest"):
        environment.test(SAVED_RESULTS_TEST)
        environment.rleval("latency", pong, "--env", "Pong", "--steps", 50, "--repeats", 2)
    else:
        environment.test("-m", "not slow")
    environment.measure_both_stacks()


def steps_of(name: str) -> tuple[Callable[[], None], Callable[[], None]]:
    """The one that uses the network, and the one that does not."""
    match name:
        case "boards":
            return lambda: None, check_boards
        case "pins":
            return check_pins, lambda: None
        case "windows":
            windows = Windows(FOLDER / name)
            return windows.install, windows.run
    environment = Environment(name)
    os.environ["RLEVAL_CACHE"] = str(environment.prefix / "rleval-cache")
    return partial(build, environment), partial(run, environment)


def chosen(names: list[str]) -> list[str]:
    groups = {"every-ray": EVERY_RAY, "both": ["oldest", "newest"]}
    expanded = [each for name in names or ["both"] for each in groups.get(name, [name])]
    for name in expanded:
        if not re.fullmatch(
            r"oldest|newest|wheel|git|cpu|boards|windows|pins|2\.\d+(\.\d+)?", name
        ):
            sys.exit(f"There is no environment {name}. --help lists them.")
    return expanded


def main() -> None:
    parser = argparse.ArgumentParser(
        "scripts/check-environments",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", metavar="ENVIRONMENT", nargs="*", help="default: oldest newest")
    parser.add_argument(
        "--only", choices=("install", "run"), help="one step; only install uses the network"
    )
    given = parser.parse_args()
    os.environ.pop("PYTHONPATH", None)
    for name in chosen(given.names):
        install, check = steps_of(name)
        try:
            if given.only != "run":
                install()
            if given.only != "install":
                check()
                print(f"== {name} passed", flush=True)
        except subprocess.CalledProcessError as error:
            sys.exit(f"{name} failed: {error}")


if __name__ == "__main__":
    main()
