"""The layout of --help: commands and flags under headings, and an example for each command."""

from typing import Any

import click

from rleval.options.declarations import Topic
from rleval.options.reading import where_else

#: The heading of every command that PURPOSES does not list.
MEASURE = "Measure"
PURPOSES = {
    "Understand": ("inspect", "profile", "doctor"),
    "Deploy": ("export", "verify"),
    "Use saved results": ("report", "compare"),
}


class Flag(click.Option):
    def __init__(self, *names: str, topic: Topic = Topic.OUTPUT, **settings: Any) -> None:
        super().__init__(names, **settings)
        self.topic = topic


class MainCommand(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        listed = {name for names in PURPOSES.values() for name in names}
        measuring = [name for name in self.commands if name not in listed]
        width = max(map(len, self.commands))
        for purpose, names in {MEASURE: measuring, **PURPOSES}.items():
            with formatter.section(purpose):
                formatter.write_dl([(n.ljust(width), self.commands[n].help or "") for n in names])


class Command(click.Command):
    #: Its arguments, as a user would type them in a clone.
    example = ""

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_help_text(ctx, formatter)
        with formatter.section("Example"):
            formatter.write(f"  rleval {self.name} {self.example}\n")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for topic in Topic:
            own = [each for each in self.params if isinstance(each, Flag) and each.topic is topic]
            if rows := [row for each in own if (row := each.get_help_record(ctx))]:
                with formatter.section(topic.value):
                    formatter.write_dl(rows)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Given a flag of another command, it says which one that is."""
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            name = error.option_name.removeprefix("--").replace("-", "_")
            if pointer := where_else(self.name or "", name):
                message = f"`rleval {self.name}` has no {error.option_name}.\n{pointer}"
                raise click.UsageError(message, ctx) from None
            raise
