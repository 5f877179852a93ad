"""Reads one top-level key across all the files of an op set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nodegen.builders import names
from nodegen.diagnostics import Report
from nodegen.model import PyRef
from nodegen.spec.files import SpecFile
from nodegen.spec.tree import Table, Text, Tree


@dataclass(frozen=True)
class Sections:
    files: Sequence[SpecFile]
    report: Report
    claims: names.Claims

    def entries(self, part: str, what: str) -> Iterator[tuple[Text, Table, str]]:
        """The entries of one top-level key in all files, each name once, with their family."""
        return (
            (key, table.table(key.value), family) for key, table, family in self.keys(part, what)
        )

    def texts(self, part: str, what: str) -> Iterator[tuple[Text, Text, str]]:
        return (
            (key, table.text(key.value), family) for key, table, family in self.keys(part, what)
        )

    def single(self, part: str) -> Tree | None:
        """The value of a top-level key that only one file may have."""
        documents = [each for file in self.files for each in file.documents if part in each]
        for document in documents:
            self.claims.claim(f"`{part}`", document.key_at[part])
        return documents[0][part] if documents else None

    def keys(self, part: str, what: str) -> Iterator[tuple[Text, Table, str]]:
        for file in self.files:
            for document in file.documents:
                for key, _ in document.table(part).entries():
                    with self.report.catching():
                        self.claims.claim(f"the {what} {key.value}", key.at)
                        yield key, document.table(part), file.family

    def references(self, part: str, what: str) -> dict[str, PyRef]:
        found = {}
        for key, text, _ in self.texts(part, what):
            with self.report.catching():
                reserved = names.GRAPH_METHOD_RESERVED if part == "builder_methods" else ()
                name = (
                    key.value
                    if part == "backends"
                    else names.identifier(key, f"a {what}", reserved)
                )
                found[name] = names.reference(text)
        return found
