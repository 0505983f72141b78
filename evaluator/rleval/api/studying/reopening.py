"""Open a study's folder without its checkpoints. Nothing is measured or written."""

from pathlib import Path

from rleval.api.studying.cells import Cell, Entry
from rleval.api.studying.conclusion import gather
from rleval.api.studying.folder import INDEX, RESULTS
from rleval.checkpoint.plain import plain
from rleval.messages.errors import BadInput
from rleval.options.declarations import Options
from rleval.options.scenario_table import SCENARIOS, find_scenario
from rleval.result.fields import CellRow, PolicyFacts
from rleval.result.model import Result
from rleval.result.store import load


def reopen(folder: Path) -> Result:
    if not (folder / INDEX).is_file():
        raise BadInput(
            f"{folder} is a folder, and no study's: it has no {INDEX}.",
            "Give the folder that `rleval study` wrote, or a result's file.",
        )
    index = load(folder / INDEX)
    rows = index.details.get("cells", [])
    if index.command != "study" or not all(row["command"] in SCENARIOS for row in rows):
        raise BadInput(
            f"{folder / INDEX} is not of a study that this rleval knows.",
            f"Upgrade rleval, or give single files from {folder / RESULTS}.",
        )
    index.details["folder"] = plain(str(folder))
    cells = [_cell(row, folder, index) for row in rows]
    index.details["cells"] = [cell.summary() for cell in cells]
    gather(index, cells, Options.to_judge(index.options), reopened=True)
    return index


def _cell(row: CellRow, folder: Path, index: Result) -> Cell:
    label = row.get("label", row["checkpoint"])
    own = (each for each in index.checkpoints if each.get("part_of", each.get("label")) == label)
    facts = next(own, PolicyFacts())
    file = folder / RESULTS / Path(row["file"]).name
    # The name is STEM-FINGERPRINT-COMMAND.json.
    stem, _, fingerprint = file.name.removesuffix(f"-{row['command']}.json").rpartition("-")
    entry = Entry(
        folder, row["checkpoint"], stem, label, facts.get("settings", {}), facts.get("group")
    )
    cell = Cell(entry, find_scenario(row["command"]), file, fingerprint, [None])
    try:
        cell.result = load(file)
    except BadInput as error:
        cell.result = cell.failure(str(error))
    if len(cell.result.checkpoints) > 1:
        # An earlier release saved no ids, but ended each label with one.
        cell.policies = [
            each.get("policy_id") or each.get("label", "").rpartition("/")[2]
            for each in cell.result.checkpoints
        ]
    return cell
