"""What Windows and macOS do otherwise. `scripts/check-environments windows` runs it in Wine."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import SimpleNamespace

import fakes
import pytest
from helpers import CORPUS, RLEVAL, TESTS, codes, invoke, invoke_json, run_rleval

import rleval
from rleval.analysis.findings.apply import findings_for
from rleval.analysis.ratios import as_interval, paired_ratio
from rleval.backends.c.library import compiler
from rleval.checkpoint.stubs import Call, Ref
from rleval.messages.errors import BadInput, FileInUse
from rleval.options.reading import read_options
from rleval.result.machine import describe_machine
from rleval.system import cores, files, os_differences
from rleval.user_code.embedded import Reviver
from rleval.user_code.lookup import UserCode

ROOT = TESTS.parent
BUNDLE = TESTS / "saved/bundle-1"
ODD = ["--import", TESTS / "cases/faults/odd_env.py", "--env", "ToyOdd-v0"]


@pytest.fixture
def as_windows(monkeypatch):
    monkeypatch.setattr(os_differences, "IS_WINDOWS", True)


@pytest.fixture
def hold_open(monkeypatch):
    """As Excel does. Other systems are made to refuse as Windows would."""
    held = {}
    replace = Path.replace

    def refusing(path, target):
        if target in held:
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    if sys.platform != "win32":
        monkeypatch.setattr(files, "is_open_elsewhere", held.__contains__)
        monkeypatch.setattr(Path, "replace", refusing)
    yield lambda file: held.setdefault(file, file.open("rb"))
    for opened in held.values():
        opened.close()


def test_a_file_that_is_open_elsewhere_loses_neither_version(hold_open, tmp_path):
    for name in ("results.csv", "results-2.csv"):
        (tmp_path / name).write_text("old")
    hold_open(tmp_path / "results.csv")
    with pytest.raises(FileInUse, match=r"such as Excel.*saved as results-3\.csv"):
        files.write_atomically(tmp_path / "results.csv", "new")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {
        "results.csv": "old",
        "results-2.csv": "old",
        "results-3.csv": "new",
    }


@pytest.mark.parametrize("flag", ["--out", "--samples"])
def test_an_open_file_is_refused_before_measuring(flag, hold_open, tmp_path):
    (file := tmp_path / "times.csv").write_text("old")
    hold_open(file)
    assert "open in another program" in invoke("forward", BUNDLE, flag, file, code=2).stderr
    assert file.read_text() == "old"


def test_a_study_is_refused_while_its_table_is_open(hold_open, tmp_path):
    rleval.Result(command="study", details={"folder": "", "cells": []}).save(
        tmp_path / "study.json"
    )
    (tmp_path / "results.csv").write_text("old")
    hold_open(tmp_path / "results.csv")
    with pytest.raises(BadInput, match=r"results\.csv is open"):
        rleval.study(BUNDLE, tmp_path)


def git(*arguments, folder):
    if not shutil.which("git") or not (ROOT / ".git").exists():
        pytest.skip("this needs git, and a clone")
    return subprocess.check_output(["git", *arguments], cwd=folder, text=True).splitlines()


def test_a_clone_keeps_its_bytes_and_leaves_room_for_its_folder():
    assert git("check-attr", "text", "scripts/rleval", folder=ROOT)[0].endswith("unset")
    assert max(map(len, git("ls-files", folder=ROOT))) <= 170  # of Windows' 260


def test_a_bundle_with_windows_line_ends_has_not_changed(tmp_path):
    source = next(TESTS.glob("saved/**/policy.c")).parent
    bundle = shutil.copytree(source, tmp_path / "bundle")
    for file in (*bundle.glob("*.[ch]"), bundle / "manifest.json"):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert rleval.inspect(bundle).details["faults"] == {}
    (bundle / "policy.c").write_bytes((bundle / "policy.c").read_bytes() + b"\r\n")
    assert list(rleval.inspect(bundle).details["faults"]) == ["policy.c"]


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (Call(Ref("pathlib", "PosixPath"), ("/", "data", "map.txt")), Path("/data/map.txt")),
        (Call(Ref("pathlib", "WindowsPath"), ("C:\\", "data", "a.txt")), Path("C:/data/a.txt")),
        (Call(Ref("pathlib._local", "WindowsPath"), ("maps\\a.txt",)), Path("maps/a.txt")),
        (Call(Ref("pathlib", "PureWindowsPath"), ("a", "b")), PureWindowsPath("a/b")),
        (Call(Ref("pathlib", "PurePosixPath"), ("a\\b",)), PurePosixPath("a\\b")),
    ],
)
def test_a_path_from_either_system_is_plain_data(saved, expected):
    assert UserCode([], trust=False).data({"map": saved}, "env config") == {"map": expected}
    assert Reviver()([saved]) == [expected]


def test_a_checkpoint_with_a_path_in_its_env_config_needs_no_trust(tmp_path):
    copy = shutil.copytree(CORPUS / "new_ppo_cartpole/checkpoint", tmp_path / "copy")
    file = copy / "class_and_ctor_args.pkl"
    saved = pickle.loads(file.read_bytes())
    saved["ctor_args_and_kwargs"][0][0]["env_config"] = {"map": PureWindowsPath("C:/maps/a.txt")}
    data = pickle.dumps(saved, protocol=2).replace(b"PureWindowsPath", b"WindowsPath")
    file.write_bytes(data)
    facts = rleval.inspect(copy).checkpoint
    assert "WindowsPath" in facts["env_config"]["map"] and facts["needs"] == []


WORDS = ["rleval", "C:\\my runs\\", "--label", "a&b,c", "@x.json", 'say "hi\\"', "", "lr=0.1"]


def test_a_command_is_quoted_for_windows_shells(as_windows):
    typed = os_differences.as_typed(WORDS)
    assert typed == r"""rleval "C:\my runs\\" --label "a&b,c" "@x.json" "say \"hi\\\"" "" lr=0.1"""


@pytest.mark.slow
def test_this_systems_shell_reads_a_command_back():
    program = [sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]
    words = [word for word in WORDS if '"' not in word]
    printed = subprocess.check_output(os_differences.as_typed([*program, *words]), shell=True)
    assert json.loads(printed) == words


@pytest.mark.parametrize("arrived", ["{frameskip: 1}", "'{frameskip:1}'"])
def test_json_that_lost_its_quotes_to_a_shell_is_explained(arrived):
    with pytest.raises(BadInput, match=r"(?s)a shell may have removed.*@FILE\.json"):
        read_options("latency", {"env_config": arrived})


def test_single_quotes_that_cmd_left_in_a_map_are_dropped():
    assert read_options("latency", {"map": "'a_*=main'"}).map == ["a_*=main"]


@pytest.mark.slow
def test_redirected_csv_is_utf_8_whatever_the_code_page(tmp_path):
    fakes.result(fakes.log(label="é策略")).save(tmp_path / "r.json")
    command = [*RLEVAL, "report", tmp_path / "r.json", "--format", "csv"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "é策略" in printed.decode()


def test_a_compiler_keeps_its_backslashes_and_spaces(as_windows, monkeypatch):
    assert os_differences.words_of(r'"C:\my gcc\gcc.exe" -O2') == ["C:/my gcc/gcc.exe", "-O2"]
    installed = {r"C:\Program Files\LLVM\clang.exe", "gcc"}
    monkeypatch.setattr(shutil, "which", installed.__contains__)
    monkeypatch.setenv("CC", min(installed))
    assert compiler() == [min(installed)]
    monkeypatch.delenv("CC")
    assert compiler() == ["gcc"]


def test_a_crash_on_windows_is_told_in_hex():
    assert os_differences.how_it_ended(3221225477) == "it exited with code 0xC0000005"
    assert os_differences.how_it_ended(300) == "it exited with code 300"


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's listings")
def test_an_arm_cpu_is_named_by_its_kinds_of_core(monkeypatch):
    listing = (
        "Vendor ID: ARM\n  Model name:  Cortex-A55\n  BIOS Model name: x\nModel name: Cortex-A76\n"
    )
    monkeypatch.setattr(Path, "read_text", lambda _: "processor\t: 0\nCPU part\t: 0xd0b\n")
    monkeypatch.setattr(os_differences, "_output_of", lambda _: listing)
    assert os_differences.processor_name() == "Cortex-A55 + Cortex-A76"


@pytest.mark.parametrize(("plugged", "on_battery"), [(False, True), (True, False), (None, False)])
def test_battery_power_is_recorded_and_shown(plugged, on_battery, monkeypatch):
    monkeypatch.setattr("psutil.sensors_battery", lambda: SimpleNamespace(power_plugged=plugged))
    monkeypatch.setattr("psutil.cpu_percent", lambda interval: 0)
    result = fakes.result(fakes.log(), machine=describe_machine())
    assert result.machine["on_battery"] == on_battery
    assert ("on battery." in " ".join(rleval.render(result).split())) == on_battery


@pytest.mark.slow
def test_the_start_script_names_the_pythons_that_it_takes(tmp_path):
    (tmp_path / "scripts").mkdir()
    for name in ("scripts/rleval", "scripts/own_venv.py", "constraints.txt", "setup.cfg"):
        shutil.copy(ROOT / name, tmp_path / name)
    command = [sys.executable, tmp_path / "scripts/rleval"]
    done = subprocess.run(command, env=os.environ | {"PYTHON": "python2.1"}, capture_output=True)
    assert done.returncode == 2 and b"Python 3.11 to 3.13" in done.stderr
    assert not (tmp_path / ".venv").exists()


def on_a_core(label, slowness, pinned):
    costs = {"pre": 0, "forward": 100 * slowness, "post": 0, "observe": 0}
    log = fakes.log(label=label, agent=costs, env={"reset_us": 0})
    for (samples,) in log.repeats:
        samples.fixed_workload_ns, samples.pinned = 400_000 * slowness, pinned
    return log


@pytest.mark.parametrize("pinned", [True, False])
def test_a_copy_that_kept_to_an_efficiency_core_is_not_called_slower(pinned):
    result = fakes.result(on_a_core("a", 1, pinned), on_a_core("b", 2, pinned))
    ratio = as_interval(paired_ratio(*result.runs))
    assert (ratio.low, ratio.value, ratio.high) == pytest.approx((1 + pinned, 2, 2), rel=0.03)
    assert ("not-pinned" in [finding.code for finding in findings_for(result)]) != pinned


@pytest.mark.slow
def test_a_result_says_whether_its_runs_shared_a_core(monkeypatch):
    command = ["forward", BUNDLE, BUNDLE, "--backend", "onnx", "--batch-size", 1, "--steps", 200]
    result = invoke_json(*command)
    assert [run["pinned"] for run in result["runs"]] == [cores.can_pin()] * 2
    monkeypatch.setattr(cores, "allow_cores", lambda _: False)
    result = invoke_json(*command)
    assert [run["pinned"] for run in result["runs"]] == [False] * 2
    assert "not-pinned" in codes(result) and not result["machine"]["can_pin"]


@pytest.mark.slow
@pytest.mark.parametrize("layout", [[], ["--workers", 1]], ids=["local", "ray"])
def test_a_hung_worker_shows_its_stack_and_closes_its_env(layout, tmp_path):
    config = {"step_ms": 1, "mode": "hang", "at": 900, "closed": str(tmp_path / "closed")}
    flags = ["--env-config", json.dumps(config), "--steps", 10**6, "--stall-timeout", 2]
    command = ["throughput", *layout, "--envs-per-worker", 1] if layout else ["latency"]
    done = invoke(*command, BUNDLE, *ODD, *flags, code=1)
    assert re.search(r"(?s)hangs.*odd_env\.py.*step", done.stderr), done.stderr
    assert (tmp_path / "closed").exists()


@pytest.mark.slow
def test_a_crash_in_native_code_is_named_and_located():
    done = invoke("latency", BUNDLE, *ODD, "--env-config", '{"mode": "bad_address"}', code=1)
    assert re.search(r"(?s)(0xC0000005|SIGSEGV).*odd_env\.py", done.stderr), done.stderr


@pytest.mark.slow
def test_the_c_backend_leaves_no_library_behind(tmp_path):
    variables = {"TMPDIR": tmp_path, "RLEVAL_CACHE": os.environ["RLEVAL_CACHE"]}
    done = run_rleval(
        "latency", BUNDLE, "--no-env", "--backend", "c", "--steps", 200, env=variables
    )
    assert "100.0%" in done.stdout and not list(tmp_path.iterdir())
