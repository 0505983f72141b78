"""`rleval delay` says only what its episodes show."""

import csv
import io
import random

import gymnasium as gym
import numpy as np
import pytest
from helpers import CORPUS, EXAMPLES, KNOWN, TESTS, codes, invoke, invoke_json
from own_exports import linear_controller

import rleval
from rleval.analysis.delays import measured_delays, outcome_at, with_episodes
from rleval.envs.step_length import stated_rate_hz
from rleval.report.delay_answer import findings_in_words
from rleval.result.estimates import ReturnEpisodes
from rleval.result.histogram import Histogram
from rleval.result.model import Run

CARTPOLE = EXAMPLES / "cartpole"
#: Its steps are so long that a busy machine makes no action late.
PACED = ["--rate", 2, "--steps", 1, "--repeats", 2]


def flat(text):
    return " ".join(text.split())


def means(run):
    return [round(point["mean_return"]["value"], 1) for point in run["delay"]["curve"]]


def earning(returns):
    setup = dict.fromkeys(("threads", "workers", "envs_per_worker", "batch_size"), 1)
    run = Run(backend="onnx", device="cpu", precision="fp32", env="E", **setup)
    played = ReturnEpisodes(backend="onnx", first_seed=0, returns=returns, steps=[1] * len(returns))
    return [with_episodes(run, played)]


def test_a_fall_just_beyond_the_tolerance_rarely_holds_though_it_is_looked_at_again():
    rng, passes = random.Random(0), 0
    for _ in range(200):
        late = [0 if rng.random() < 0.105 else 500 for _ in range(320)]
        for count in (40, 80, 160, 320):
            outcome = outcome_at(earning([500] * count), earning(late[:count]), 0.1, 40, 1)[0]
            if outcome != "cannot judge":
                break
        passes += outcome == "passed"
    assert passes <= 10


@pytest.mark.parametrize(
    ("base", "late", "outcome"),
    [
        ([500] * 40, [500] * 40, "passed"),
        ([500] * 10, [500] * 10, "cannot judge"),
        ([500], [9], "cannot judge"),
        ([0] * 99, [0] * 99, "cannot judge"),
        ([-100] * 60, [-101] * 60, "passed"),
        ([-100] * 60, [-150] * 60, "failed"),
    ],
)
def test_equal_returns_prove_little_and_negative_ones_fall_too(base, late, outcome):
    assert outcome_at(earning(base), earning(late), 0.1, len(base), 1) == (outcome, None)


def test_one_policys_loss_is_not_made_up_by_anothers_gain():
    base, late = earning([120] * 60), earning([120] * 60)
    for (run,), chaser in ((base, 20), (late, 2)):
        shares = {"chaser": chaser, "runner": 120 - chaser}
        run.return_episodes.policy_returns = dict.fromkeys(range(60), shares)
    assert outcome_at(base, late, 0.1, 60, 1) == ("failed", "chaser")


def test_the_length_of_a_step_is_that_of_the_outermost_layer_that_states_one():
    class Own(gym.Wrapper):
        pass

    skipping = Own(gym.make("Pendulum-v1"))
    assert stated_rate_hz(skipping.env) == 20 and stated_rate_hz(skipping) is None
    skipping.dt = 0.1
    assert stated_rate_hz(skipping) == 10 and stated_rate_hz(gym.make("FrozenLake-v1")) is None


def test_measured_delays_are_rounded_down_and_keep_their_stalls():
    times = Histogram()
    times.add(np.array([300_000] * 98 + [50_000_000, 210_000_000]))
    assert measured_delays(times, 50, 0)[:2] == ((0, 2, 10), (98, 1, 1))
    assert measured_delays(times, 50, 20)[:2] == ((1, 3, 11), (98, 1, 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], [500, 496.2, 256.5, 50.2, 9.9, 9.8, 9.8]),
        (["--pipelined"], [500, 496.2, 494.1, 350.1, 152.7, 10.8, 9.8]),
    ],
)
def test_cartpole_gives_the_returns_of_a_plain_loop(flags, expected):
    delays = ["--delay-steps", "1,2,3,4,6,8", "--episodes", 20]
    rllib, onnx = invoke_json("delay", CARTPOLE, *delays, *flags)["runs"]
    assert means(rllib) == means(onnx) == expected
    assert onnx["delay"]["tolerated_steps"] == 0, "twenty episodes cannot rule out a fall of 10%"


@pytest.mark.slow
def test_by_default_it_plays_until_it_is_settled_and_the_result_opens_again(tmp_path):
    saved = tmp_path / "delay.json"
    shown = invoke("delay", CARTPOLE, "--out", saved).stdout
    assert flat(shown).startswith("The return holds within 10% up to a delay of 1 step. At 2 steps")
    assert "a step of 20 ms, so --rate 50" in flat(shown) and " us" not in shown
    assert invoke("report", saved).stdout == shown
    rows = list(csv.DictReader(io.StringIO(invoke("report", saved, "--format", "csv").stdout)))
    assert [row["outcome"] for row in rows[:3]] == ["passed", "passed", "failed"]
    for format in ("markdown", "latex", "html"):
        assert "holds" in invoke("report", saved, "--format", format).stdout
    assert rleval.load(saved).to_dataframe()["delay_steps"].tolist() == [0, 1, 2] * 2
    assert rleval.load(saved).to_dataframe("episodes")["delay_steps"].count() == 3 * 40
    assert "allows for a rare bad episode" in flat(shown)
    both = invoke("report", saved, saved).stdout.partition("\n\n")[0]
    assert "longest delay" in both and flat(both).count("10% one at a time") == 2
    assert "about delays" in invoke("compare", saved, saved, code=2).stderr


@pytest.mark.slow
def test_a_slow_network_is_late_at_every_step_and_builds_up_no_backlog():
    work = ["--rate", 50, "--steps", 15, "--repeats", 2, "--episodes", 3, "--delay-steps", 2]
    work += ["--backend", "rllib", "--env-config", '{"lengths": [20]}']
    result = invoke_json("delay", *KNOWN, *work, env={"KNOWN_FORWARD_US": 45_000})
    (run,) = result["runs"]
    own, times = run["delay"]["measured"], run["latency_us"]
    assert min(map(int, own["counts"])) >= 2 and "falls-behind" not in codes(result)
    assert times["response"]["mean"] < 2 * times["action"]["mean"]
    assert own["late_share"] == 1 and len(own["episodes"]["returns"]) == 3


@pytest.mark.slow
def test_a_link_adds_to_the_delay_and_eats_the_margin():
    work = [CARTPOLE, "--backend", "onnx", *PACED]
    quick, linked = (
        invoke_json("delay", *work, *extra)["runs"][0]["delay"]
        for extra in ([], ["--extra-ms", 1000])
    )
    assert quick["tolerated_ms"] == 500 and 0 < quick["measured"]["margin_ms"] < 500
    assert quick["measured"]["late_share"] == 0 and quick["measured"]["outcome"] == "passed"
    assert linked["measured"]["margin_ms"] < -500 and linked["measured"]["outcome"] == "failed"
    assert linked["measured"]["mean_return"] == linked["curve"][2]["mean_return"]
    between = flat(invoke("delay", *work, "--extra-ms", 510).stdout)
    assert "The margin is how much longer" in between
    assert "or 274 if that counts as 2 whole steps" in between and "not shown" in between
    assert "--rate" in invoke("delay", CARTPOLE, "--extra-ms", 5, code=2).stderr


@pytest.mark.slow
def test_groups_and_a_study_take_it(tmp_path):
    weights = {
        "a1": [0.1, 0.5, 10, 2],
        "a2": [0.1, 0.6, 10, 2],
        "b1": [0, 0, 1, 0],
        "b2": [0, 0, 2, 0],
    }
    policies = [linear_controller(tmp_path / name, own) for name, own in weights.items()]
    flags = [
        "--label",
        "a,a,b,b",
        "--backend",
        "onnx",
        *PACED,
        "--delay-steps",
        "1,4",
    ]
    result = invoke_json("delay", *policies, *flags)
    first, second = (group["delay"] for group in result["groups"])
    assert first["curve"][2]["outcome"] == "failed" and first["curve"][0]["mean_return"]["n"] == 2
    assert second["measured"]["change_from_first"]["value"] < -400
    study = ["study", *policies, *flags, "--only", "latency,delay", "--out", tmp_path / "study"]
    shown = invoke(*study).stdout
    assert "In real time, b onnx returns" in flat(shown)
    assert (tmp_path / "study/tables/delay-curve.tex").exists()
    assert (tmp_path / "study/figures/delay-delay.pdf").exists()
    assert "The env waited" not in (tmp_path / "study/tables/delay.tex").read_text()
    assert "delay" not in invoke("compare", tmp_path / "study", tmp_path / "study").stdout
    assert "8 of 8 measurements were taken already" in invoke(*study).stderr


@pytest.mark.slow
def test_a_study_of_delays_alone_opens_with_them(tmp_path):
    steady = linear_controller(tmp_path / "steady", [0.1, 0.5, 10, 2])
    work = ["--only", "delay", "--backend", "onnx", "--steps", 20, "--episodes", 3]
    folder = tmp_path / "study"
    shown = flat(invoke("study", CARTPOLE, steady, *work, "--out", folder).stdout)
    assert "longest delay" in shown and " us" not in shown and "(us)" not in shown
    assert "return without a delay" in (folder / "tables/overview.tex").read_text()
    assert not list(folder.glob("figures/study-*"))
    both = ["--only", "latency,delay", *work[2:], "--out", tmp_path / "other"]
    assert "both set how much" in invoke("study", CARTPOLE, *both, code=2).stderr


@pytest.mark.slow
def test_too_few_episodes_are_not_called_a_fall(tmp_path):
    weights = {"steady": [0.1, 0.5, 10, 2], "weak": [0, 0, 1, 0]}
    steady, weak = (linear_controller(tmp_path / name, own) for name, own in weights.items())
    work = ["--backend", "onnx", "--delay-steps", 1, "--out", tmp_path / "both.json"]
    invoke("delay", CARTPOLE, steady, weak, *work)
    result = rleval.load(tmp_path / "both.json")
    result.runs = [result.runs[0], result.runs[2]]
    result.comparisons = []
    result.runs[1].delay.tolerated_steps = 0
    for outcome, said in (("cannot judge", "is too uncertain to judge"), ("failed", "falls")):
        result.runs[1].delay.curve[1].outcome = outcome
        assert f"That of weak {said}" in " ".join(findings_in_words(result))


@pytest.mark.slow
def test_a_file_that_acts_otherwise_than_its_checkpoint_gets_no_verdict():
    work = ["--backend", "onnx", "--delay-steps", 1, "--episodes", 2]
    both = CORPUS / "new_ppo_pendulum_filter/checkpoint", TESTS / "cases/shipping/nofilter.onnx"
    theirs, its = invoke_json("delay", *both, *work)["runs"]
    assert theirs["delay"]["tolerated_steps"] == 0 and its["delay"]["tolerated_steps"] is None


@pytest.mark.slow
def test_an_error_names_the_delay_at_which_it_came(tmp_path):
    (tmp_path / "brittle.py").write_text(
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Brittle(CartPoleEnv):\n"
        "    def step(self, action):\n"
        "        seen, reward, fell, *rest = super().step(action)\n"
        "        return seen, float('nan') if fell else reward, fell, *rest\n"
    )
    env = ["--env", "brittle:Brittle", "--import", tmp_path / "brittle.py"]
    work = ["--max-episode-steps", 50, "--delay-steps", 8, "--episodes", 2]
    failed = invoke("delay", CARTPOLE, *env, *work, code=1)
    assert "With a delay of 8 steps" in flat(failed.stderr)


@pytest.mark.slow
def test_no_delay_holds_while_the_actions_or_the_game_are_in_doubt():
    module = [CORPUS / "new_rlmodule_only/checkpoint", "--env", "CartPole-v1"]
    module += ["--delay-steps", 1]
    assert "--accept module-only." in flat(invoke("delay", *module, "--episodes", 2).stdout)
    (run, _) = invoke_json("delay", *module)["runs"]
    assert len(run["delay"]["curve"][0]["episodes"]["returns"]) == 40, "more remove no doubt"
    assert run["delay"]["tolerated_steps"] is None
    assert {point["mean_return"] for point in run["delay"]["curve"]} == {None}
    cut = ["delay", CARTPOLE, "--max-episode-steps", 30, "--delay-steps", 1]
    assert "No delay is shown to hold" in invoke(*cut).stdout
    assert "at every delay played" in flat(invoke(*cut, "--accept", "cut-return").stdout)


@pytest.mark.slow
def test_latency_says_that_the_env_waited_for_late_actions():
    paced = ["--rate", 500, "--deadline-ms", 0.001, "--episodes", 1, "--repeats", 1]
    answer = invoke("latency", *KNOWN, "--backend", "onnx", *paced).stdout.partition("\n\n")[0]
    assert "The env waited" in flat(answer) and "`rleval delay`" in flat(answer)
