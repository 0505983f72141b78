"""A whole scenario: a squad of four envs that gets its actions in one call."""

from rleval.pipeline.policy_loop import policy_loop
from rleval.report import answers, side_by_side, tables
from rleval.report.view import View
from rleval.scenarios.scenario import Layout, Scenario


class Squad(Scenario):
    name = "squad"
    backends = ("onnx",)
    call = "squad's actions"

    def layouts(self, options):
        return [Layout(size=4)]

    def build_loop(self, pipeline, size):
        return policy_loop(pipeline, size)

    def answer(self, result):
        return [f"A squad waits {self.headline_us(result.runs[0]).value:.0f} us for its actions."]

    def view(self):
        shown = [side_by_side.comparisons, tables.distribution, tables.phases]
        return View.of_tables(answers.answer, shown, shown, plots=("phases",))
