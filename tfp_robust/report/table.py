"""A table of plain text, and its LaTeX and Markdown forms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

from tfp_robust.report.text import NONE, latex, markdown

Column = tuple[str, str, Mapping[Any, str]]
"""A column's group, its label, and its cell for each row's key."""


class Bold(str):
    """A cell that is set in bold."""


def _latex_cell(cell: str) -> str:
    value, _, spread = map(latex, cell.partition(" ± "))
    value = rf"\textbf{{{value}}}" if isinstance(cell, Bold) else value
    return rf"{value}{{\scriptsize$\pm${spread}}}" if spread else value


@dataclass(frozen=True)
class Table:
    """Rows of text under a header, with a file's name and a caption."""

    name: str
    caption: str
    header: list[list[str]]  # of several rows, the first groups columns: equal neighbours merge
    body: list[list[str]]
    stubs: int = 2  # columns that name the row; of two, the first groups rows

    @classmethod
    def of(cls, name: str, caption: str, corner: str, stubs: dict[Any, list[str]], columns: Sequence[Column]) -> Self:
        """`stubs` has each row's key and the cells that name it. A column that lacks a key shows a dash."""
        (groups, labels, cells), width = zip(*columns, strict=True), max(map(len, stubs.values()))
        header = [[""] * width + list(groups), [corner, ""][:width] + list(labels)]
        body = [[*stub, *(column.get(key, NONE) for column in cells)] for key, stub in stubs.items()]
        return cls(name, caption, header if any(groups) else header[1:], body, width)

    def to_latex(self) -> str:
        """A floating table for booktabs."""

        def line(cells: list[str]) -> str:
            return " & ".join(map(_latex_cell, cells)) + r" \\"

        columns = len(self.header[0])
        lines = [r"\begin{tabular}{" + "l" * self.stubs + "r" * (columns - self.stubs) + "}", r"\toprule"]
        if len(self.header) > 1:
            spans, rules, start = [], [], 1
            for group, run in groupby(self.header[0]):
                width = len(list(run))
                spans.append(rf"\multicolumn{{{width}}}{{c}}{{{latex(group)}}}")
                if group:
                    rules.append(rf"\cmidrule(lr){{{start}-{start + width - 1}}}")
                start += width
            lines += [" & ".join(spans) + r" \\", " ".join(rules)]
        for row in self.header[1:] or self.header:
            lines.append(rf"\multicolumn{{{self.stubs}}}{{l}}{{{latex(row[0])}}} & {line(row[self.stubs :])}")
        for _, rows in groupby(self.body, key=lambda row: row[: self.stubs - 1]):
            first, *others = rows
            blank = [""] * (self.stubs - 1)
            lines += [r"\midrule", line(first), *(line(blank + row[len(blank) :]) for row in others)]
        return "\n".join(
            [
                r"\begin{table*}[tbp]",
                r"\centering",
                rf"\caption{{{latex(self.caption)}}}",
                rf"\label{{tab:{self.name}}}",
                r"\smallskip\footnotesize\setlength{\tabcolsep}{3.5pt}",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{% shrinks only if too wide",
                *lines,
                r"\bottomrule",
                r"\end{tabular}}",
                "\\end{table*}\n",
            ]
        )

    def to_markdown(self) -> str:
        """The table without its caption."""

        def line(cells: list[str]) -> str:
            return "| " + " | ".join(cells) + " |"

        header = ["<br>".join(markdown(cell) for cell in column if cell) for column in zip(*self.header, strict=True)]
        rule = [":--"] * self.stubs + ["--:"] * (len(header) - self.stubs)
        body = [[f"**{markdown(c)}**" if isinstance(c, Bold) else markdown(c) for c in row] for row in self.body]
        return "\n".join(map(line, [header, rule, *body]))
