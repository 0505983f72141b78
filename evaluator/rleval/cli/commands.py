"""One click command per API function. Its flags come from the options' declarations."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import rleval
from rleval.cli.output import Output, run
from rleval.cli.repeated_flags import last_values
from rleval.messages.errors import BadInput
from rleval.options.declarations import FORMATS, declared_for, flag
from rleval.options.reading import where_else
from rleval.options.scenario_table import SCENARIOS
from rleval.system.files import cache_folder
from rleval.system.quick_import import without_collecting

Command = Callable[..., None]


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(rleval.__version__, prog_name="rleval")
def main() -> None:
    """Measure the inference latency and throughput of an RLlib checkpoint.

    \b
    Start with:  rleval latency CKPT --env Pong
    Name several policies to compare each with the first.
    A LIST is comma-separated; every combination becomes one run.
    """
    if cache := cache_folder():  # else matplotlib would keep its font cache in the user's home
        os.environ.setdefault("MPLCONFIGDIR", str(cache / "matplotlib"))


class PointingCommand(click.Command):
    """Given a flag of another command, it says which one that is."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            name = error.option_name.removeprefix("--").replace("-", "_")
            if pointer := where_else(self.name or "", name):
                message = f"`rleval {self.name}` has no {error.option_name}.\n{pointer}"
                raise click.UsageError(message, ctx) from None
            raise


def command(folder: str | None = None) -> Callable[[Command], click.Command]:
    """Add a command with its declared flags. `folder` is the help of a required --out."""

    def register(function: Command) -> click.Command:
        made = main.command(cls=PointingCommand)(function)
        declared = declared_for(function.__name__)
        made.params += [
            click.Option(
                [flag(name), name],
                is_flag=option.type.metavar is None or None,  # False would make a value optional
                metavar=option.type.metavar,
                multiple=option.type.metavar is not None,  # so that a repeated flag is seen
                help=option.help,
            )
            for name, option in declared.items()
            if option.help
        ]
        made.params += [
            click.Option(
                ["--format"],
                type=click.Choice(FORMATS, case_sensitive=False),
                default="table",
                help="What to write to stdout.  [table]",
            ),
            click.Option(["--details"], is_flag=True, help="Show every table."),
            click.Option(
                ["--verbose"], is_flag=True, help="Show tracebacks, and what libraries print."
            ),
            click.Option(["--out", "folder"], metavar="DIR", required=True, help=folder)
            if folder
            else click.Option(["--out"], metavar="FILE", help="Also save the result as JSON."),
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
    command()(measure)


for _name in SCENARIOS:
    add_scenario(_name)


@command()
@click.argument("path", metavar="POLICY")
def profile(output: Output, path: str, **options: Any) -> None:
    """Show where the time and memory go: by layer, connector and env wrapper."""
    run(lambda: rleval.profile(path, **options), output, [path])


@command()
@click.argument("path")
def doctor(output: Output, path: str, **options: Any) -> None:
    """Say why a checkpoint or Tune trial is slow, and what to change."""
    run(lambda: rleval.doctor(path, **options), output, [path])


@command()
@click.argument("ckpt", metavar="POLICY")
def inspect(output: Output, ckpt: str) -> None:
    """Show what is in a checkpoint, an experiment, a bundle or an ONNX file."""
    run(lambda: rleval.inspect(ckpt), output, [ckpt])


@command(folder="The folder for the bundle.")
@click.argument("ckpt")
def export(output: Output, ckpt: str, folder: str, **options: Any) -> None:
    """Write a verified bundle that runs without Ray."""
    run(lambda: rleval.export(ckpt, folder, **options), output)


@command()
@click.argument("ckpt")
@click.argument("file")
def verify(output: Output, ckpt: str, file: str, **options: Any) -> None:
    """Check that an ONNX file or a bundle chooses the checkpoint's actions. Exit 1 if not."""
    run(lambda: rleval.verify(ckpt, file, **options), output, [ckpt, file])


@command()
@click.argument("base", metavar="BASE")
@click.argument("new", metavar="NEW")
def compare(output: Output, base: str, new: str, **options: Any) -> None:
    """Compare two saved results or studies, with intervals; a gate for CI."""
    run(lambda: rleval.compare(base, new, **options), output, [base, new])


@command()
@click.argument("files", metavar="RESULT_OR_STUDY...", nargs=-1, required=True)
@click.option("--figures", metavar="DIR", help="Also save the plots there, as PDF and PNG.")
@click.option("--group-by", metavar="KEY,...", help="Make groups by these settings.  [as measured]")
def report(
    output: Output,
    files: tuple[str, ...],
    figures: str | None,
    group_by: str | None,
    **options: Any,
) -> None:
    """Render saved results, or a study's folder, again. Exit 1 unless their checks passed."""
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


@command(folder="The study's folder. It resumes there.")
@click.argument("ckpts", metavar="CKPT...", nargs=-1, required=True)
def study(output: Output, ckpts: tuple[str, ...], folder: str, **options: Any) -> None:
    """Take every measurement of several checkpoints, and write a report."""
    run(lambda: rleval.study(ckpts, folder, **options), output)
