"""One click command per API function. Its flags come from the options' declarations."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

import rleval
from rleval.cli.help import Command, Flag, MainCommand
from rleval.cli.output import Output, run
from rleval.cli.repeated_flags import last_values
from rleval.messages.errors import BadInput
from rleval.options.declarations import FORMATS, Topic, declared_for, flag
from rleval.options.scenario_table import SCENARIOS
from rleval.system.files import cache_folder
from rleval.system.quick_import import without_collecting

Callback = Callable[..., None]


@click.group(
    cls=MainCommand,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(rleval.__version__, prog_name="rleval")
def main() -> None:
    """Measure how fast an RLlib checkpoint acts.

    \b
    Start with:  rleval latency CKPT
    A POLICY is a checkpoint, a bundle from `export` or an ONNX file.
    Name several to compare each with the first.
    A LIST is comma-separated, and every combination becomes one run.
    `rleval COMMAND --help` has an example, and its flags with [defaults].
    """
    if cache := cache_folder():  # else matplotlib would keep its font cache in the user's home
        os.environ.setdefault("MPLCONFIGDIR", str(cache / "matplotlib"))


def command(
    example: str, folder: str | None = None, own_flags: Sequence[Flag] = ()
) -> Callable[[Callback], Command]:
    """Add a command with its declared flags. `folder` is the help of a required --out."""

    def register(function: Callback) -> Command:
        made = click.command(cls=Command)(function)
        main.add_command(made)
        made.example = example
        declared = declared_for(function.__name__)
        made.params += [
            Flag(
                flag(name),
                name,
                topic=option.topic,
                is_flag=option.type.metavar is None or None,  # False would make a value optional
                metavar=option.type.metavar,
                multiple=option.type.metavar is not None,  # so that a repeated flag is seen
                help=option.help,
            )
            for name, option in declared.items()
            if option.help
        ]
        made.params += [
            *own_flags,
            Flag("--out", "folder", metavar="DIR", required=True, help=folder)
            if folder
            else Flag("--out", metavar="FILE", help="Also save the result as JSON."),
            Flag(
                "--format",
                type=click.Choice(FORMATS, case_sensitive=False),
                metavar="NAME",
                default="table",
                help=f"What to print: {', '.join(FORMATS)}.  [table]",
            ),
            Flag("--details", is_flag=True, help="Show every table and finding."),
            Flag("--verbose", is_flag=True, help="Show tracebacks, and what libraries print."),
        ]

        def with_output(
            format: str, details: bool, verbose: bool, out: str | None = None, **given: Any
        ) -> None:
            given = last_values(given)
            if "progress" in declared:
                given |= {"progress": True, "verbose": verbose}
            function(Output(format, details, verbose, out, given), **given)

        made.callback = with_output
        return made

    return register


def add_scenario(name: str) -> None:
    @click.argument("policies", metavar="POLICY...", nargs=-1, required=True)
    def measure(output: Output, policies: tuple[str, ...], **options: Any) -> None:
        def action() -> Any:
            with without_collecting():
                function = getattr(rleval, name)
            return function(policies, **options)

        run(action, output, policies)

    measure.__name__ = name
    measure.__doc__ = SCENARIOS[name].summary
    command(SCENARIOS[name].example)(measure)


for _name in SCENARIOS:
    add_scenario(_name)


@command("checkpoints/pong")
@click.argument("path", metavar="POLICY")
def profile(output: Output, path: str, **options: Any) -> None:
    """Show where the time and memory go: by layer, connector and env wrapper."""
    run(lambda: rleval.profile(path, **options), output, [path])


@command("checkpoints/cartpole")
@click.argument("path")
def doctor(output: Output, path: str, **options: Any) -> None:
    """Say why a checkpoint or Tune trial is slow, and what to change."""
    run(lambda: rleval.doctor(path, **options), output, [path])


@command("checkpoints/pong")
@click.argument("ckpt", metavar="POLICY")
def inspect(output: Output, ckpt: str) -> None:
    """Show what is in a checkpoint, an experiment, a bundle or an ONNX file."""
    run(lambda: rleval.inspect(ckpt), output, [ckpt])


@command("checkpoints/cartpole --out bundle", folder="The folder for the bundle.")
@click.argument("ckpt")
def export(output: Output, ckpt: str, folder: str, **options: Any) -> None:
    """Write a bundle: the policy as ONNX and C, checked against RLlib."""
    run(lambda: rleval.export(ckpt, folder, **options), output)


@command("checkpoints/cartpole bundle")
@click.argument("ckpt")
@click.argument("file")
def verify(output: Output, ckpt: str, file: str, **options: Any) -> None:
    """Check that an ONNX file or a bundle chooses the checkpoint's actions. Exit 1 if not."""
    run(lambda: rleval.verify(ckpt, file, **options), output, [ckpt, file])


@command("old.json new.json --fail-if-slower 10")
@click.argument("base", metavar="BASE")
@click.argument("new", metavar="NEW")
def compare(output: Output, base: str, new: str, **options: Any) -> None:
    """Say whether a saved result or study is faster than another."""
    run(lambda: rleval.compare(base, new, **options), output, [base, new])


@command(
    "new.json --format markdown",
    own_flags=[
        Flag("--figures", metavar="DIR", help="Also save the plots there, as PDF and PNG."),
        Flag(
            "--group-by",
            topic=Topic.JUDGING,
            metavar="KEY,...",
            help="Make groups by these settings.  [as measured]",
        ),
    ],
)
@click.argument("files", metavar="RESULT_OR_STUDY...", nargs=-1, required=True)
def report(
    output: Output,
    files: tuple[str, ...],
    figures: str | None,
    group_by: str | None,
    **options: Any,
) -> None:
    """Print saved results or a study again. Exit 1 unless their checks passed."""
    from rleval.api import reading

    def action() -> Any:
        if output.file is not None and len(files) > 1:
            raise BadInput(
                "--out saves one result as JSON.", "Redirect stdout to keep this report."
            )
        results = reading.report(files, group_by, **options)
        return results[0] if len(results) == 1 else results

    in_studies = [str(each) for file in files for each in reading.files_of_study(Path(file))]
    run(action, output._replace(figures=figures), [*files, *in_studies])


@command("checkpoints/cartpole --out study", folder="The study's folder. It resumes there.")
@click.argument("ckpts", metavar="CKPT...", nargs=-1, required=True)
def study(output: Output, ckpts: tuple[str, ...], folder: str, **options: Any) -> None:
    """Take every measurement of several checkpoints, and write a report."""
    run(lambda: rleval.study(ckpts, folder, **options), output)
