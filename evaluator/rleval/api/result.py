"""The Result that the API returns: the saved fields, with the ways to look at them in Python."""

import io
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from rleval.messages.errors import BadInput
from rleval.result import model

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(model.Result):
    """What a command found. Its attributes are the JSON fields; `print` shows its tables."""

    def __repr__(self) -> str:
        labels = [each.get("label") for each in self.checkpoints] or [self.checkpoint.get("name")]
        about = f" of {', '.join(map(str, labels))}" if any(labels) else ""
        counts = f"{len(self.runs)} runs, {len(self.findings)} findings"
        return f"<rleval {self.command}{about[:60]}: {self.status}, {counts}>"

    def __str__(self) -> str:
        from rleval.report.render import render

        return render([self], "table")

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        from rleval.report.formats.html import to_fragment

        return to_fragment(self)

    def to_dataframe(self, of: Literal["runs", "episodes", "groups"] = "runs") -> Any:
        """A pandas DataFrame. By default it has the rows and columns of the CSV.

        For a study, it covers all commands.
        """
        from rleval.report.rows import FRAMES

        if of not in FRAMES:
            raise BadInput(f"to_dataframe() takes {', '.join(map(repr, FRAMES))}, not {of!r}.")
        try:
            import pandas
        except ImportError as error:
            raise BadInput("to_dataframe() needs pandas.", "Run `pip install pandas`.") from error
        return pandas.DataFrame(FRAMES[of](self))

    def figures(self) -> "dict[str, Figure]":
        """The result's plots by name, as matplotlib figures."""
        from rleval.report.plots.figures import figures

        drawn = figures(self)
        for figure in drawn.values():  # a notebook draws figures by itself only once pyplot is used
            vars(figure)["_repr_png_"] = partial(_png, figure)
        return drawn


def _png(figure: "Figure") -> bytes:
    figure.savefig(stream := io.BytesIO(), format="png")
    return stream.getvalue()
