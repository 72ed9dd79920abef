"""A table as LaTeX floats in 8 pt type: one column wide where it fits, and in parts where a page is too small."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

from tfp_robust.report.table import Bold, Table
from tfp_robust.report.text import MINUS, TIMES, latex

COLUMN, PAGE = 229.0, 469.0
"""Widths in points, of LaTeX's article in two columns. Those of CVPR, ICML, IEEE and ACM are wider."""

HEIGHT = 440.0
"""The most for a table's rows, in points. It leaves room on a page for the headings and the caption."""

POINTS, LINE, RULE, SPACE = 8, 9.5, 5.0, 2.0
"""The size of the type, and the heights of a line, of a rule with its margins, and of the gap between stacked rows."""

GAP, TIGHT_GAP = 8.0, 5.0
"""Between columns: as a rule, and at the least."""

_WIDTHS = {".,:;[]il'!|": 0.3, " -fjI": 0.36, "()rst": 0.42, "cez": 0.48, "bdhknpquvxy": 0.59, "mMW%": 0.95}
_WIDTHS[f"w±+=&∞<>_{MINUS}{TIMES}"] = 0.83
_LETTERS = {letter: width for letters, width in _WIDTHS.items() for letter in letters}
"""In em, of Computer Modern at 8 pt, which is wider than Times."""

Lines = list[str]


def _width(lines: Sequence[str]) -> float:
    def ems(text: str) -> float:
        return sum(_LETTERS.get(letter, 0.78 if letter.isupper() else 0.535) for letter in text)

    return POINTS * max(ems(line) * (1.15 if isinstance(line, Bold) else 1) for line in lines)


def _broken(heading: str, room: float) -> Lines:
    """A heading in one line, or in the two most even ones if it is wider than its `room`."""
    spaces = [space.start() for space in re.finditer("(?<!=) (?!=)", heading)]
    if _width([heading]) <= room or not spaces:
        return [heading]
    return min(([heading[:at], heading[at + 1 :]] for at in spaces), key=_width)


def _set(lines: Sequence[str], align: str, base: str = "b") -> str:
    texts = [rf"\textbf{{{latex(line)}}}" if isinstance(line, Bold) else latex(line) for line in lines]
    if len(texts) == 1:
        return texts[0]
    return rf"\begin{{tabular}}[{base}]{{@{{}}{align}@{{}}}}{{{texts[0]}}}\\{{{texts[1]}}}\end{{tabular}}"


def _row(cells: Sequence[str]) -> str:
    """LaTeX would read a bracket or a star at its start as an option of the row before."""
    text = " & ".join(cells)
    return ("{}" if text.startswith(("[", "*", "(")) else "") + text + r" \\"


def _groups(table: Table) -> list[tuple[list[str], list[list[str]]]]:
    """The runs of rows that share their first names, each with those names."""
    return [(names, list(rows)) for names, rows in groupby(table.body, key=lambda row: row[: table.stubs - 1])]


@dataclass(frozen=True)
class _Layout:
    """One way to set a table."""

    table: Table
    tight: bool = False  # headings break, columns are closer, and a group of rows has its name above it
    stacked: bool = False  # a spread or an interval stands under its value

    @property
    def gap(self) -> float:
        return TIGHT_GAP if self.tight else GAP

    @property
    def dropped(self) -> int:
        """How many of the first columns stand above their rows."""
        return (self.table.stubs - 1) * self.tight

    def _cell(self, text: str) -> Lines:
        if self.stacked and (parts := re.fullmatch(r"([^a-zA-Z]+?) (±.*|[\[(].*)", text)):
            return [type(text)(parts[1]), parts[2].replace("± ", "±")]
        return [type(text)(text.replace(" ± ", "±"))]

    @cached_property
    def _headings(self) -> tuple[list[Lines], list[tuple[Lines, int]], float]:
        """Each column's label, each group of columns with its number of them, and the table's width."""
        table, stubs = self.table, self.table.stubs
        groups, labels, *more = table.header if len(table.header) > 1 else [[""] * len(table.header[0]), *table.header]
        rows = [*table.body, *([""] * (stubs - 1) + [row[0], *row[stubs:]] for row in more)]
        labels = [labels[0], *labels[1 + self.dropped :]]
        rooms = [
            max((_width(self._cell(row[self.dropped + n])) for row in rows), default=0) for n in range(len(labels))
        ]

        def fit(heading: str, room: float) -> tuple[Lines, float]:
            lines = _broken(heading, room) if self.tight else [heading]
            return lines, max(room, _width(lines))

        fitted, spans, total = list(map(fit, labels, rooms)), [], -self.gap
        for group, run in groupby(zip(groups[self.dropped :], fitted, strict=True), lambda pair: pair[0]):
            own = [width for _, (_, width) in run]
            lines, width = fit(group, sum(own) + self.gap * (len(own) - 1))
            spans.append((lines, len(own)))
            total += width + self.gap
        return [lines for lines, _ in fitted], spans, total

    @property
    def width(self) -> float:
        return self._headings[2]

    def widened_gap(self, room: float) -> float:
        """The `gap`, brought as near to the usual one as the `room` for the whole table allows."""
        spare = max(room - self.width, 0) / max(len(self._headings[0]) - 1, 1)
        return min(self.gap + spare // 0.5 * 0.5, GAP)

    @property
    def height(self) -> float:
        row = 2 * LINE + SPACE if self.stacked else LINE
        return len(self.table.body) * row + len(_groups(self.table)) * (RULE + LINE * bool(self.dropped))

    def tabular(self) -> Iterator[str]:
        (labels, spans, _), stubs = self._headings, self.table.stubs - self.dropped

        def across(count: int, text: str) -> str:
            return rf"\multicolumn{{{count}}}{{@{{}}l}}{{{text}}}"

        yield r"\begin{tabular}{@{}" + "l" * stubs + "r" * (len(labels) - stubs) + "@{}}"
        yield r"\toprule"
        if any(lines != [""] for lines, _ in spans):
            cells, rules, start = [], [], 1
            for lines, count in spans:
                edge = "@{}" * (start + count > len(labels))
                cells.append(
                    rf"\multicolumn{{{count}}}{{c{edge}}}{{{_set(lines, 'c')}}}" if start > 1 else "&" * (count - 1)
                )
                if lines != [""]:
                    rules.append(rf"\cmidrule({'l' if edge else 'lr'}){{{start}-{start + count - 1}}}")
                start += count
            yield from (_row(cells), " ".join(rules))
        yield _row([across(stubs, _set(labels[0], "l")), *(_set(lines, "r") for lines in labels[stubs:])])
        for row in self.table.header[2:]:
            yield _row([across(stubs, latex(row[0])), *map(latex, row[self.table.stubs :])])
        for group, rows in _groups(self.table):
            yield r"\midrule"
            if self.dropped:
                yield _row([across(len(labels), rf"\emph{{{latex(' '.join(group))}}}")])
            for place, row in enumerate(rows):
                if self.stacked and place:
                    yield rf"\addlinespace[{SPACE:g}pt]"
                named = [] if self.dropped else [latex(name) * (place == 0) for name in group]
                yield _row([*named, *(_set(self._cell(cell), "r", "t") for cell in row[len(group) :])])
        yield r"\bottomrule"
        yield r"\end{tabular}%"


def _middle(groups: Sequence[object]) -> int:
    """Where to halve some rows or columns: between two of their `groups`, if they have several."""
    every = range(1, len(groups))
    between = [cut for cut in every if groups[cut - 1] != groups[cut]]
    return min(between or every, key=lambda cut: abs(2 * cut - len(groups)))


def _parts(table: Table, columns: Sequence[int]) -> list[_Layout]:
    """These columns in the plainest layout that fits a column, or else a page; or else halved."""
    kept = [*range(table.stubs), *columns]
    header, body = ([[row[column] for column in kept] for row in rows] for rows in (table.header, table.body))
    plain = _Layout(replace(table, header=header, body=body))
    tight = replace(plain, tight=True)
    wide = plain, tight, replace(plain, stacked=True), replace(tight, stacked=True)
    narrow = [each for each in (plain, tight) if each.width <= COLUMN] + [each for each in wide if each.width <= PAGE]
    if not narrow and len(columns) > 1:
        cut = _middle([table.header[0][column] for column in columns])
        return [*_parts(table, columns[:cut]), *_parts(table, columns[cut:])]
    if fitting := [each for each in narrow or wide[-1:] if each.height <= HEIGHT]:
        return fitting[:1]
    cut = _middle([row[: table.stubs - 1] for row in table.body])
    halves = (replace(table, body=rows) for rows in (table.body[:cut], table.body[cut:]))
    return [part for half in halves for part in _parts(half, columns)]


def floats(table: Table, prefix: str) -> str:
    """The text of the table's file, for booktabs and graphicx. Its label is `tab:PREFIX:NAME`."""
    label, lines = f"tab:{prefix}:{table.name}", []
    for number, part in enumerate(_parts(table, range(table.stubs, len(table.header[0]))), 1):
        kind, room = ("table", COLUMN) if part.width <= COLUMN else ("table*", PAGE)
        margin = part.widened_gap(room) / 2
        lines += [
            rf"\begin{{{kind}}}[tbp]",
            r"\centering",
            rf"\caption{{{latex(table.caption)}}}" if number == 1 else rf"\caption{{More of Table~\ref{{{label}}}.}}",
            rf"\label{{{label}}}" if number == 1 else rf"\label{{{label}:{number}}}",
            rf"\smallskip\fontsize{{{POINTS}}}{{{LINE}}}\selectfont\setlength{{\tabcolsep}}{{{margin:g}pt}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{% shrinks only on a narrower page",
            *part.tabular(),
            "}",
            rf"\end{{{kind}}}",
        ]
    return "\n".join(lines) + "\n"
