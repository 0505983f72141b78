"""Whether a GPU pays: host to host, at each batch size, and for the whole loop."""

from evaluator.analysis import ratios
from evaluator.analysis.rules import Found, Severity, rule
from evaluator.result.model import Result, Run


@rule("gpu-verdict", Severity.LIMIT, each=True)
def gpu_verdicts(result: Result) -> list[Found]:
    runs = [run for run in result.runs if run.figures()]
    pairs: dict[tuple[str, str, str], list[tuple[Run, Run]]] = {}
    for gpu in (run for run in runs if run.device != "cpu"):
        twins = [
            run
            for run in runs
            if (run.device, run.precision) == ("cpu", "fp32")
            and run.label == gpu.label
            and run.matches(gpu, apart_from=("device", "precision"))
        ]
        if twins:
            pairs.setdefault((gpu.backend, gpu.device, gpu.precision), []).append((twins[0], gpu))
    return [_verdict(" ".join(key), matched) for key, matched in pairs.items()]


def _verdict(name: str, pairs: list[tuple[Run, Run]]) -> Found:
    sizes = []
    for cpu, gpu in sorted(pairs, key=lambda pair: pair[0].batch_size):
        speedup = ratios.speedup(cpu, gpu)
        assert speedup
        env_us = cpu.latency_us["env"].mean if "env" in cpu.latency_us else cpu.env_step_us
        entry = {"batch_size": cpu.batch_size, **speedup.model_dump()}
        if env_us:
            envs, on_cpu = env_us * cpu.batch_size, cpu.latency_us["action"].p50
            entry["loop_speedup"] = (envs + on_cpu) / (envs + gpu.latency_us["action"].p50)
            entry["loop_limit"] = (envs + on_cpu) / envs
        sizes.append(entry)

    wins_from = None
    for entry in reversed(sizes):
        if not (entry["low"] and entry["low"] > 1):
            break
        wins_from = entry["batch_size"]
    speedups = ", ".join(f"{entry['ratio']:.2f}x at batch {entry['batch_size']}" for entry in sizes)
    message = f"{name} over the CPU, copies included: {speedups}. "
    if wins_from:
        message += f"The GPU wins from batch size {wins_from}. "
    else:
        message += "The intervals do not show the GPU winning at the largest size. "
    if loops := [entry for entry in sizes if "loop_speedup" in entry]:
        best = max(loops, key=lambda entry: entry["loop_speedup"])
        message += (
            f"With env time, the whole loop gains {best['loop_speedup']:.2f}x at most (batch "
            f"{best['batch_size']}); no GPU could give more than {best['loop_limit']:.2f}x there."
        )
    else:
        message += "Give --env to see what that means for the whole loop."
    return Found(message, wins_from=wins_from, sizes=sizes)
