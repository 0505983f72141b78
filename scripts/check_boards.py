"""The exported C on other CPUs: run for aarch64 under qemu, and built for a Cortex-M4."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import rleval

ROOT = Path(__file__).resolve().parents[1]
#: By C prefix: a policy with a filter, and an LSTM.
CASES = {"pendulum": "new_ppo_pendulum_filter", "lstm": "new_ppo_lstm"}
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
FAST = ["-O3", "-ffp-contract=fast", "-fno-trapping-math"]
AARCH64 = ["aarch64-linux-gnu-gcc", "-static", *STRICT, *FAST]
CORTEX_M4 = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", *STRICT]
CYCLE_COUNTER = [
    "-DSELFTEST_NOW()=(*(volatile uint32_t *)0xE0001004)",
    "-DSELFTEST_TICKS_PER_SECOND=168000000",
]
PACKAGES = (
    "qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross gcc-arm-none-eabi "
    "libnewlib-arm-none-eabi"
)
BOTH = """
#include "pendulum/policy.h"
#include "lstm/policy.h"
int test_pendulum(void), test_lstm(void);
int main(void) { return test_pendulum() || test_lstm(); }
"""


def check_boards() -> None:
    if not all(map(shutil.which, ("qemu-aarch64", AARCH64[0], CORTEX_M4[0]))):
        sys.exit(f"This needs Debian's packages: apt-get install {PACKAGES}")
    with tempfile.TemporaryDirectory() as scratch:
        _check_in(Path(scratch))


def _check_in(folder: Path) -> None:
    for prefix, case in CASES.items():
        bundle = folder / prefix
        rleval.export(ROOT / "tests/corpus" / case / "checkpoint", bundle, c_prefix=prefix)
        _on_aarch64(bundle)
        _for_cortex_m4(bundle)
    print(rleval.compare(*(folder / prefix / "board.json" for prefix in CASES)))
    _both_in_one_program(folder)


def _run_on_aarch64(folder: Path, *sources: str) -> subprocess.CompletedProcess[bytes]:
    subprocess.run([*AARCH64, *sources, "-lm"], cwd=folder, check=True)
    return subprocess.run(["qemu-aarch64", "a.out"], cwd=folder, capture_output=True)


def _on_aarch64(bundle: Path) -> None:
    done = _run_on_aarch64(bundle, "selftest.c", "policy.c")
    if done.returncode:
        sys.exit(f"The self-test of {bundle.name} fails on aarch64: {done.stdout.decode()}")
    (bundle / "board.json").write_bytes(done.stdout)
    first_weight = r"(weights\d+\[\d+\] ALIGNED = \{\s*)"
    changed = re.sub(first_weight, r"\g<1>0.5f + ", (bundle / "policy.c").read_text(), count=1)
    (bundle / "changed.c").write_text(changed)
    if _run_on_aarch64(bundle, "selftest.c", "changed.c").returncode != 1:
        sys.exit(f"The self-test of {bundle.name} does not notice a changed weight on aarch64.")


def _for_cortex_m4(bundle: Path) -> None:
    for level in ("-O0", "-Os", "-O3"):
        build = [*CORTEX_M4, level, *CYCLE_COUNTER, "-fstack-usage", "-c", "selftest.c", "policy.c"]
        subprocess.run(build, cwd=bundle, check=True)
        frames = [line.split("\t")[1:] for line in (bundle / "policy.su").read_text().splitlines()]
        if any(kind == "dynamic" for _, kind in frames):
            sys.exit(f"The stack of {bundle.name} has no bound at {level}.")
        print(f"{bundle.name}, Cortex-M4, {level}: {sum(int(n) for n, _ in frames)} bytes of stack")
    # The stubs for a board without an operating system make the linker remark on them.
    link = [
        *CORTEX_M4,
        "--specs=nano.specs",
        "--specs=nosys.specs",
        "selftest.o",
        "policy.o",
        "-lm",
    ]
    subprocess.run(link, cwd=bundle, check=True, capture_output=True)


def _both_in_one_program(folder: Path) -> None:
    sources = ["both.c"]
    (folder / "both.c").write_text(BOTH)
    for prefix in CASES:
        own = [f"-DSELFTEST_MAIN=test_{prefix}", "-c", f"{prefix}/selftest.c", "-o", f"{prefix}.o"]
        subprocess.run([*AARCH64, *own], cwd=folder, check=True)
        sources += [f"{prefix}.o", f"{prefix}/policy.c"]
    if (done := _run_on_aarch64(folder, *sources)).returncode:
        sys.exit(f"Two policies in one program fail on aarch64: {done.stdout.decode()}")
