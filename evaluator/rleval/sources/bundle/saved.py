"""A bundle as one kind of saved policy."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from rleval.backends.engine import NEXT
from rleval.checkpoint.locate import locate
from rleval.messages.codes import Doubt, code_of
from rleval.messages.errors import BadInput
from rleval.messages.notes import Note
from rleval.result.fields import Details, PolicyFacts
from rleval.sources.bundle import format as bundle
from rleval.sources.bundle.source import BundleSource
from rleval.sources.job import Loading, Subject
from rleval.sources.saved import Inspection, NamedCode, Saved

if TYPE_CHECKING:  # importing onnx takes a moment
    from rleval.sources.onnx_file.reading import FileGraph


class SavedBundle(Saved):
    def __init__(self, read: bundle.Bundle) -> None:
        self.bundle = read
        self.path = read.path
        self.precision = read.precision
        self.origin_digest = read.origin.get("sha256") or ""

    @classmethod
    def claims(cls, path: Path, subject: Subject) -> bool:
        if path.name == bundle.POLICY and subject in (Subject.SERVED_POLICY, Subject.ALL_POLICIES):
            return bundle.has_own_manifest(path.parent)  # which says how to play it
        try:
            folder = path.parent if path.name == bundle.MANIFEST else path
            if not bundle.is_bundle(folder):
                return False
        except OSError:
            return False  # opening it as a checkpoint says what is wrong
        with contextlib.suppress(BadInput):  # people put a policy.onnx beside their checkpoint
            locate(folder)
            return False
        return True

    @classmethod
    def open(cls, path: Path) -> Self:
        return cls(bundle.open_bundle(path if path.is_dir() else path.parent))

    @classmethod
    def inspect(cls, path: Path) -> Inspection:
        saved = cls.open(path)
        read = saved.bundle
        sizes = {name: len(data) for name, data in read.files.items()}
        details = Details(manifest=read.manifest, bytes=sizes, faults=read.faults)
        vouched = read.manifest.get("accepted", {}).values()
        others = [text for text in read.manifest.get("warnings", ()) if text not in vouched]
        notes = [*saved.notes, *(Note("stateful-wrappers", text) for text in others)]
        return Inspection(saved.facts(), details, notes)

    @classmethod
    def check_output(cls, path: Path, output: Path, flag: str) -> None:
        """A new file does a bundle no harm, since its manifest lists its own."""
        folder = path if path.is_dir() else path.parent
        if output.exists() and output.resolve().parent == folder.resolve():
            raise BadInput(f"{flag} {output} is a file of the bundle.", "Give another file name.")

    def facts(self) -> PolicyFacts:
        facts = self.bundle.origin | PolicyFacts(saved_as="bundle", precision=self.precision)
        if self.bundle.manifest.get("return_holds"):
            facts["return_holds"] = True
        if accepted := self.bundle.manifest.get("accepted"):
            facts["accepted"] = list(accepted)
        return facts

    @property
    def notes(self) -> list[Note]:
        """The doubts about its checkpoint. Earlier releases exported it without asking."""
        accepted = self.bundle.manifest.get("accepted", {})
        notes = [
            Note(code, f"This was vouched for at export: {message}", harmless=True)
            for code, message in accepted.items()
            if code_of(code).doubt is Doubt.ACTIONS
        ]
        if self.bundle.origin.get("layout") == "module" and "module-only" not in accepted:
            note = (
                "The bundle was exported from an RLModule saved alone, which holds no connectors. "
                "If training used a filter or other connectors, its actions differ."
            )
            notes.append(Note("module-only", note))
        return notes

    def load(self, loading: Loading) -> BundleSource:
        return BundleSource(self.bundle, loading, self.must_calibrate(loading.runtime.target))

    def as_file(self) -> "FileGraph":
        """Its policy.onnx, with the roles and the first state that the bundle gives it."""
        from rleval.sources.onnx_file.reading import read_graph

        self.bundle.model(bundle.POLICY)  # refuses a file that has changed
        graph = read_graph(self.path / bundle.POLICY)
        initial = self.bundle.arrays(bundle.INITIAL_STATE)
        graph.initial = {name: rows[0] for name, rows in initial.items()}
        # Every other port is named for its role.
        graph.roles = {e.name: NEXT + e.name if e.name in initial else e.name for e in graph.inputs}
        graph.roles |= {e.name: e.name for e in graph.outputs if e.name.startswith("action")}
        return graph

    @property
    def env_config(self) -> dict[str, Any]:
        return self.bundle.manifest["env_settings"]

    def named_code(self) -> NamedCode:
        return NamedCode(env=self.bundle.manifest["env"])

    def default_backends(self, subject: Subject) -> tuple[str, ...] | None:
        has_torch_form = subject is Subject.NETWORK and self.bundle.lists(bundle.NETWORK_TORCH)
        return None if has_torch_form else ("onnx",)

    def unused_options(self, subject: Subject) -> dict[str, str]:
        unused = super().unused_options(subject)
        if subject is Subject.ALL_POLICIES:  # it can play an env then
            return {name: unused[name] for name in ("map", "policy")}
        return unused
