"""The report's outline, and its README.md and report.tex."""

import json
from collections.abc import Iterator
from typing import Any

from tfp_robust import catalog
from tfp_robust.report import figures, tables
from tfp_robust.report.figures import Plot
from tfp_robust.report.results import Results
from tfp_robust.report.table import Table
from tfp_robust.report.text import TIMES, budget, condition_label, latex, markdown

Outline = dict[str, list[str | Table | Plot]]
"""Paragraphs, tables and figures, by section."""


def outline(results: Results) -> Outline:
    settings = results.settings
    sections: Outline = {"Set-up": [*_set_up(results)]}
    for epsilon in [None, *(settings["epsilons"] if settings["attacks"] else [])]:
        parts = sections["Perturbations" if epsilon is None else f"Attacks at ε = {budget(epsilon)}"] = []
        parts.append(tables.accuracy(results, epsilon))
        if results.uneven:
            parts.append(tables.accuracy(results, epsilon, balanced=True))
        if not results.paper(epsilon).empty:
            parts.append(tables.comparison(results, epsilon))
        parts += [figures.accuracy(results, epsilon), figures.samples(results, epsilon)]
    if settings["attacks"]:
        sections["Minimal distances and zero gradients"] = [tables.attacks(results)]
    sections["Training"] = [tables.training(results), figures.training_time(results)]
    return sections


def _set_up(results: Results) -> Iterator[str]:
    settings, data = results.settings, results.manifest["data"]
    size, images = settings["image_size"], data["images"]
    yield (
        "This is the study of Pang et al. (2021, arXiv:2106.09223), with a control added. "
        f"{results.title} has {len(data['classes'])} classes, with {images['train']:,} training, "
        f"{images['validation']:,} validation and {images['test']:,} test images of {size}{TIMES}{size} pixels. "
        f"Every model is a VGG-16 at {settings['architecture']['width']:g} of its usual width. A BNN has a Bayesian "
        f"head and an F-BNN is Bayesian throughout; both predict from the mean of {settings['draws']} draws."
    )
    if settings["preset"] == "quick":
        yield "The quick preset trains small models on few images, as a trial run. Do not cite its figures."
    if settings["attacks"]:
        attacked = results.at(settings["epsilons"][0]).n.iloc[0]
        yield (
            "Every attack is made on the baseline CNN, so the other rows show how well it transfers, not how a model "
            "fares when it is attacked itself. The control is the same CNN from another seed: a Bayesian model gains "
            f"only as far as it beats the control. With {attacked:,} attacked images, sampling alone moves one "
            f"repeat's accuracy by up to ±{98 / attacked**0.5:.1f} points (95 % interval)."
        )
    for kind in ("perturbation", "attack"):
        if described := [_describe(name, options) for name, options in settings[kind].items() if options]:
            yield f"{kind.title()} settings: {'; '.join(described)}."
    if credit := catalog.CREDITS.get(settings["dataset"]):
        yield f"Data: {credit}."


def _describe(method: str, options: dict[str, float]) -> str:
    values = ", ".join(f"{key.replace('_', ' ')} {value:g}" for key, value in options.items())
    return f"{condition_label(method)} ({values})"


def _title(results: Results) -> str:
    return f"Bayesian neural networks under perturbation and attack: {results.title}"


def to_markdown(results: Results, sections: Outline) -> str:
    blocks = [f"# {markdown(_title(results))}"]
    for heading, parts in sections.items():
        blocks.append(f"## {heading}")
        for part in parts:
            if isinstance(part, Table):
                blocks += [f"{markdown(part.caption)} ([LaTeX](tables/{part.name}.tex))", part.to_markdown()]
            elif isinstance(part, Plot):
                image = f'<img src="figures/{part.name}.png" alt="{part.name}" width="480">'
                blocks += [f"{markdown(part.caption)} ([PDF](figures/{part.name}.pdf))", image]
            else:
                blocks.append(markdown(part))
    data = "" if results.settings["dataset"] == "digits" else " --data PATH"
    blocks += [
        "## Files",
        "[results.csv](results.csv) has every measurement, [training.csv](training.csv) every epoch, and "
        "[manifest.json](manifest.json) the settings, seeds and versions. `pdflatex report.tex` makes a PDF of this "
        "page. To run the study again:",
        f"    python -m pipelines.paper --config settings.toml{data}",
    ]
    return "\n\n".join(blocks) + "\n"


def to_latex(results: Results, sections: Outline) -> str:
    lines = [
        r"\documentclass{article}",
        r"\usepackage[a4paper,hmargin=14mm,vmargin=20mm]{geometry}",
        r"\usepackage{booktabs,graphicx}",
        r"\makeatletter",
        r"% The tables float when they are put into a paper. Here they stay in their sections.",
        r"\renewenvironment{table*}[1][]{\par\medskip\noindent\minipage{\linewidth}\def\@captype{table}}{\endminipage\par\medskip}",
        r"\newcommand{\plot}[2]{\begin{minipage}[t]{3.3in}\def\@captype{figure}\includegraphics{figures/#1.pdf}\caption{#2}\end{minipage}\hfill}",
        r"\makeatother",
        r"\setlength{\parindent}{0pt}\setlength{\parskip}{4pt}\raggedbottom",
        r"\begin{document}",
        rf"{{\Large\bfseries\raggedright {latex(_title(results))}\par}}",
    ]
    for heading, parts in sections.items():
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
