"""The WebGPU path, really run: on a GPU, or under scripts/software-gpu."""

import csv
import io
import os
import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from helpers import CORPUS, TESTS, assert_same_actions, codes, invoke, invoke_json

import rleval
from rleval.backends.devices.webgpu.adapters import Adapter, AdapterKind, identify

ALLOW = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"
MLP, LSTM, CONV = TESTS / "saved/bundle-1", TESTS / "gpu-bundles/lstm", TESTS / "gpu-bundles/conv"
FAST = ["device-buffers", "graph-capture"]
FEW = ["--steps", 6, "--repeats", 2]
CARD, CHIP = Adapter("card", AdapterKind.DISCRETE), Adapter("chip", AdapterKind.INTEGRATED)
SOFT = Adapter("soft", AdapterKind.SOFTWARE)


def on_software(test):
    """With the variable set, a device that does not work fails them."""
    why = "no software GPU; `scripts/software-gpu scripts/test` has one"
    return pytest.mark.slow(pytest.mark.skipif(ALLOW not in os.environ, reason=why)(test))


def flat(text):
    return " ".join(text.split())


def test_an_index_means_the_fastest_adapter_first():
    assert [identify(index, [SOFT, CHIP, CARD], 3) for index in range(3)] == [CARD, CHIP, SOFT]
    assert identify(0, [CARD, CHIP, SOFT], 2) == ("card or chip", AdapterKind.DISCRETE)
    assert identify(0, [CHIP, SOFT], 1).is_software, "the plugin may have left out the chip"


def test_software_is_never_taken_for_a_gpu_whichever_adapters_the_plugin_leaves_out():
    rng = random.Random(0)
    for _ in range(500):
        every = [Adapter(f"<{n}>", rng.choice(list(AdapterKind))) for n in range(rng.randint(1, 4))]
        some = [each for each in every if rng.random() < 0.7]
        for listed, usable in ((every, some), (some, every)):
            for index, true in enumerate(sorted(usable, key=lambda each: each.kind)):
                found = identify(index, listed, len(usable))
                assert found.is_software or not true.is_software
                assert true.name in found.name or "not known" in found.name


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--backend", "torch"], "torch has no webgpu device. Use --backend onnx."),
        (["--backend", "onnx", "--precision", "tf32"], "webgpu has no tf32. Use --device cuda."),
    ],
)
def test_what_it_cannot_run_is_refused_with_what_can(flags, said):
    assert said in flat(invoke("forward", MLP, "--device", "webgpu", *flags, code=2).stderr)


@on_software
def test_whole_policies_agree_with_rllib():
    runs = invoke_json("latency", MLP, LSTM, CONV, "--no-env", "--device", "webgpu", *FEW)["runs"]
    assert [run["agreement"]["actions"] for run in runs] == [1, 1, 1]
    # The plugin's recording of the last one replays its first answer for ever.
    assert [run["accelerations"] for run in runs] == [FAST, FAST, ["device-buffers"]]
    assert all("SwiftShader" in run["gpu"]["name"] and run["gpu"]["software"] for run in runs)


@on_software
def test_its_runs_are_marked_in_every_format_and_get_no_verdict(tmp_path):
    saved = tmp_path / "forward.json"
    work = ["--backend", "onnx", "--batch-size", "1,3", "--budget", "p50=9s", "--out", saved]
    shown = invoke("forward", LSTM, "--device", "cpu,webgpu", *FEW, *work).stdout
    assert "say nothing about a GPU" in flat(shown.partition("\n\n")[0])
    result = rleval.load(saved)
    assert "gpu-verdict" not in codes(result) and "copies-in-forward" in codes(result)
    for format in ("table", "markdown", "latex", "html"):
        text = invoke("report", saved, "--format", format, "--details").stdout
        assert "(software)" in text and "a software adapter" in flat(text)
    rows = csv.DictReader(io.StringIO(invoke("report", saved, "--format", "csv").stdout))
    assert [row["software_gpu"] for row in rows] == ["", "", "True", "True"]
    compared = flat(invoke("compare", saved, saved).stdout)
    assert "(software)" in compared and "say nothing about a GPU" in compared
    assert "in compute" in invoke("report", saved, "--format", "latex").stdout
    seconds = result.runs[-1].seconds
    assert seconds["forward"] > 20 * (seconds["preprocess"] + seconds["postprocess"])


@on_software
def test_workers_play_as_rllib_does_on_the_cpu():
    work = ["--workers", 1, "--envs-per-worker", 2, "--episodes", 2, "--max-episode-steps", 8]
    work += ["--repeats", 1, "--record-actions", "--device", "cpu,webgpu:0"]
    runs = invoke_json("throughput", CORPUS / "new_ppo_pendulum_filter/checkpoint", *work)["runs"]
    assert [run["device"] for run in runs] == ["cpu", "cpu", "webgpu:0"]
    for mine, theirs in zip(runs[-1]["episodes"], runs[0]["episodes"], strict=True):
        assert_same_actions(mine["actions"], theirs["actions"])


@on_software
@pytest.mark.usefixtures("no_figures")
def test_a_study_with_capacity_does_not_say_that_a_gpu_pays(tmp_path):
    work = ["--no-env", "--only", "capacity", "--budget", "p50=9s", "--batch-size", 2, *FEW]
    shown = invoke("study", MLP, "--device", "cpu,webgpu", *work, "--out", tmp_path).stdout
    for text in (shown, (tmp_path / "chapter.tex").read_text()):
        assert "say nothing about a GPU" in flat(text) and "The GPU" not in text


@on_software
@pytest.mark.parametrize(
    ("device", "variables", "said"),
    [
        ("webgpu", {ALLOW: "0"}, "is software on the CPU"),
        ("webgpu:1", {}, "webgpu:0 is SwiftShader"),
        ("webgpu", {"VK_ICD_FILENAMES": os.devnull}, "finds no GPU"),
    ],
)
def test_what_is_no_gpu_is_refused(device, variables, said):
    done = invoke("forward", MLP, "--backend", "onnx", "--device", device, env=variables, code=2)
    assert said in flat(done.stderr) and not done.stdout


def saved_graph(file, body, kind="float"):
    header = f"g ({kind}[batch, 3] x) => (float[batch, 3] y)"
    text = f'<ir_version: 8, opset_import: ["": 17]> {header} {{ {body} }}'
    onnx.save(onnx.parser.parse_model(text), file)
    return file


@on_software
def test_what_the_cpu_computes_is_named_and_a_graph_that_it_computes_whole_is_refused(tmp_path):
    work = ["--device", "webgpu", "--batch-size", 1, *FEW]
    partly = saved_graph(tmp_path / "partly.onnx", "h = Tanh(x) y = Selu(h)")
    result = invoke_json("forward", partly, *work)
    assert result["runs"][0]["left_on_cpu"] == ["Selu"] and "partly-on-cpu" in codes(result)
    wholly = saved_graph(tmp_path / "wholly.onnx", "y = Selu(x)")
    assert "put Selu on the CPU" in invoke("forward", wholly, *work, code=2).stderr


@on_software
@pytest.mark.parametrize("kind", ["uint8", "int64", "bool"])
def test_inputs_that_are_no_floats_reach_the_device_at_every_call(kind, tmp_path):
    file = saved_graph(tmp_path / "cast.onnx", "h = Cast<to = 1>(x) y = Tanh(h)", kind)
    work = ["--device", "webgpu", "--batch-size", 2, *FEW]
    assert invoke_json("forward", file, *work)["runs"][0]["steps"] == 12


@on_software
def test_no_score_outweighs_a_mask(tmp_path):
    masking = saved_graph(tmp_path / "mask.onnx", "y = Log(x)")
    script = f"""
import numpy as np
from rleval.backends.engine import Target
from rleval.backends.onnx.engine import open_session
session = open_session(open({str(masking)!r}, "rb").read(), Target("onnx", "webgpu"), 1)
print(*session.run(None, {{"x": np.float32([[0, 1, 2]])}})[0][0])
"""
    scores = np.float64(subprocess.check_output([sys.executable, "-c", script]).split())
    assert scores[0] < -1e38 and scores[1:] == pytest.approx([0, np.log(2)], abs=1e-3)


@on_software
def test_a_loaded_policy_acts_as_on_the_cpu():
    script = f"""
import numpy as np, rleval
policies = [rleval.load_policy({str(LSTM)!r}, device=device) for device in ("cpu", "webgpu")]
for observation in np.load({str(LSTM / "samples.npz")!r})["obs"][:20]:
    assert len({{int(policy.act(observation, 1.0)) for policy in policies}}) == 1
rleval.load_policy({str(CONV)!r}, device="webgpu")  # its recording is left out
try:
    rleval.load_policy({str(LSTM)!r}, device="webgpu:1")
except rleval.BadInput as refusal:
    print(refusal)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "only one adapter" in done.stdout and "acceleration" not in done.stderr


@on_software
def test_an_adapter_without_fp16_says_to_export_in_fp32(tmp_path):
    invoke(
        "export", CORPUS / "new_ppo_cartpole/checkpoint", "--precision", "fp16", "--out", tmp_path
    )
    script = f"import rleval; rleval.load_policy({str(tmp_path)!r}, device='webgpu')"
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "has no fp16" in said and "export it again in fp32" in said
