"""One click command per API function."""

from typing import Any

import click

import evaluator
from evaluator.cli import flags
from evaluator.cli.output import run
from evaluator.errors import BadInput


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(evaluator.__version__, prog_name="rleval")
def main() -> None:
    """Measure the inference latency and throughput of an RLlib checkpoint.

    \b
    Start with:  rleval latency CKPT --env Pong
    A LIST is comma-separated; every combination becomes one run.
    """


def _measure(name: str, ckpt: str, format: str, out: str | None, **options: Any) -> None:
    def action() -> Any:
        return getattr(evaluator, name)(ckpt, progress=True, **options)

    run(action, format, options["verbose"], out, [ckpt])


@main.command()
@click.argument("ckpt")
@flags.group(flags.policy, flags.runs, flags.loop, flags.pacing, flags.samples)
@flags.group(flags.output, flags.saving)
def latency(**arguments: Any) -> None:
    """Time a serial closed loop: per step, by phase, and per episode."""
    _measure("latency", **arguments)


@main.command()
@click.argument("ckpt")
@flags.group(flags.policy, flags.runs, flags.loop, flags.cluster, flags.samples)
@flags.group(flags.output, flags.saving)
def throughput(**arguments: Any) -> None:
    """Play batched episodes on Ray workers."""
    _measure("throughput", **arguments)


@main.command()
@click.argument("ckpt", metavar="CKPT_OR_BUNDLE")
@flags.group(flags.policy, flags.runs, flags.batches, flags.samples, flags.output, flags.saving)
def forward(**arguments: Any) -> None:
    """Time the network alone, by batch size and device."""
    _measure("forward", **arguments)


@main.command()
@click.argument("ckpt", metavar="PATH")
@flags.group(flags.policy, flags.output, flags.saving)
def doctor(**arguments: Any) -> None:
    """Say why a checkpoint or Tune trial is slow, and what to change."""
    _measure("doctor", **arguments)


@main.command()
@click.argument("ckpt")
@flags.group(flags.output, flags.saving)
def inspect(ckpt: str, format: str, verbose: bool, out: str | None) -> None:
    """Show what is in a checkpoint, and what it needs to run."""
    run(lambda: evaluator.inspect(ckpt), format, verbose, out, [ckpt])


@main.command()
@click.argument("ckpt")
@click.option("--out", metavar="DIR", required=True, help="The folder for the bundle.")
@flags.group(flags.policy, flags.output)
def export(ckpt: str, out: str, format: str, **options: Any) -> None:
    """Write a verified bundle that runs without Ray."""
    run(lambda: evaluator.export(ckpt, out, progress=True, **options), format, options["verbose"])


@main.command()
@click.argument("base", metavar="BASE.json")
@click.argument("new", metavar="NEW.json")
@click.option(
    "--min-effect",
    type=float,
    default=5.0,
    metavar="PERCENT",
    help="The smallest change that gets a verdict.  [5]",
)
@flags.number("--fail-if-slower", "Exit 1 if the interval shows this slowdown.", float, "PERCENT")
@flags.group(flags.output, flags.saving)
def compare(base: str, new: str, format: str, verbose: bool, out: str | None, **gate: Any) -> None:
    """Compare two saved results, with intervals; a gate for CI."""
    run(lambda: evaluator.compare(base, new, **gate), format, verbose, out, [base, new])


@main.command()
@click.argument("files", metavar="RESULT.json...", nargs=-1, required=True)
@click.option("--figures", metavar="DIR", help="Also save the plots there, as PDF and PNG.")
@flags.group(flags.output, flags.saving)
def report(
    files: tuple[str, ...], figures: str | None, format: str, verbose: bool, out: str | None
) -> None:
    """Render saved results again."""

    def action() -> Any:
        if out is not None and len(files) > 1:
            raise BadInput("--out saves one result as JSON.\nRedirect stdout to keep this report.")
        results = [evaluator.load(file) for file in files]
        return results[0] if len(results) == 1 else results

    run(action, format, verbose, out, files, figures)


@main.command()
@click.argument("ckpts", metavar="CKPT...", nargs=-1, required=True)
@click.option("--out", metavar="DIR", required=True, help="The study's folder. It resumes there.")
@flags.group(flags.policy, flags.runs, flags.loop, flags.cluster, flags.batches, flags.pacing)
@flags.output
def study(ckpts: tuple[str, ...], out: str, format: str, **options: Any) -> None:
    """Run all three measurements over a matrix, and write a report."""
    run(lambda: evaluator.study(ckpts, out, progress=True, **options), format, options["verbose"])
