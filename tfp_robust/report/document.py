"""A report as a whole, and its README.md, report.tex and settings.toml."""

import json
from dataclasses import dataclass
from typing import Any

import pandas as pd

from tfp_robust import catalog
from tfp_robust.report.plot import Plot
from tfp_robust.report.table import Table
from tfp_robust.report.text import condition_label, latex, listed, markdown

Outline = dict[str, list[str | Table | Plot]]
"""Paragraphs, tables and figures, by section."""


@dataclass(frozen=True)
class Document:
    title: str
    sections: Outline
    frames: dict[str, pd.DataFrame]  # each becomes NAME.csv
    footer: list[str]  # Markdown, for the README alone
    settings: dict[str, Any] | None  # for settings.toml, if a pipeline can run them


def set_up(settings: dict[str, Any], *method: str) -> list[Any]:
    """The paragraphs of a study's set-up: its own `method`, then each method's settings and the data's credit."""
    trial = "The quick preset gives small models short attacks, as a trial run. Do not cite its figures."
    paragraphs = [*[trial] * (settings.get("preset") == "quick" and "models" in settings), *method]
    for table in catalog.TABLES:
        described = [
            f"{condition_label(name)} ({', '.join(f'{key} {value:g}' for key, value in own.items()).replace('_', ' ')})"
            for name, own in settings.get(table, {}).items()
            if own
        ]
        paragraphs += [f"{table.title()} settings: {'; '.join(described)}."] * bool(described)
    credit = catalog.CREDITS.get(settings["dataset"])
    return paragraphs + [f"Data: {credit}."] * bool(credit)


def files(frames: dict[str, pd.DataFrame]) -> str:
    links = listed([f"[{name}.csv]({name}.csv)" for name in frames])
    return f"The measurements are in {links}. `pdflatex report.tex` makes a PDF of this page."


def rerun(pipeline: str, settings: dict[str, Any], more: str = "") -> list[str]:
    data = "" if settings["dataset"] in ("digits", "synthetic") else " --data PATH"
    return ["To run it again:", f"    python -m pipelines.{pipeline} --config settings.toml{data}{more}"]


def to_markdown(document: Document) -> str:
    blocks = [f"# {markdown(document.title)}"]
    for heading, parts in document.sections.items():
        blocks.append(f"## {heading}")
        for part in parts:
            if isinstance(part, Table):
                blocks += [f"{markdown(part.caption)} ([LaTeX](tables/{part.name}.tex))", part.to_markdown()]
            elif isinstance(part, Plot):
                image = f'<img src="figures/{part.name}.png" alt="{part.name}" width="480">'
                blocks += [f"{markdown(part.caption)} ([PDF](figures/{part.name}.pdf))", image]
            else:
                blocks.append(markdown(part))
    return "\n\n".join([*blocks, "## Files", *document.footer]) + "\n"


def to_latex(document: Document) -> str:
    lines = [
        r"\documentclass{article}",
        r"\usepackage[a4paper,hmargin=14mm,vmargin=20mm]{geometry}",
        r"\usepackage{booktabs,graphicx}",
        r"\makeatletter",
        r"% The tables float when they are put into a paper. Here they stay in their sections.",
        r"\renewenvironment{table*}[1][]{\par\medskip\noindent\minipage{\linewidth}\def\@captype{table}}{\endminipage\par\medskip}",
        r"\newcommand{\plot}[2]{\begin{minipage}[t]{3.3in}\def\@captype{figure}\includegraphics{figures/#1.pdf}\caption{#2}\end{minipage}\hfill}",
        r"\let\@afterheading\relax % lets a page break after a section's first row of figures",
        r"\makeatother",
        r"\setlength{\parindent}{0pt}\setlength{\parskip}{4pt}\setlength{\lineskip}{10pt}\raggedbottom",
        r"\begin{document}",
        rf"{{\Large\bfseries\raggedright {latex(document.title)}\par}}",
    ]
    for heading, parts in document.sections.items():
        lines.append(rf"\section*{{{latex(heading)}}}")
        for part in parts:
            if isinstance(part, Table):
                lines.append(rf"\input{{tables/{part.name}.tex}}")
            elif isinstance(part, Plot):
                lines.append(rf"\plot{{{part.name}}}{{{latex(part.caption)}}}")
            else:
                lines.append(latex(part) + "\n")
    return "\n".join([*lines, "\\end{document}\n"])


def to_toml(settings: dict[str, Any], table: str = "") -> str:
    """The settings as a file for `--config`."""
    return "".join(
        to_toml(value, f"{table}{key}.")
        if isinstance(value, dict)
        else f"{table}{key} = {json.dumps('all' if value is None else value)}\n"
        for key, value in settings.items()
    )
