"""The BibTeX entries for the data and the methods that a report used."""

import re
from collections.abc import Iterator
from pathlib import Path

from tfp_robust import catalog
from tfp_robust.report.results import Report

BIBLIOGRAPHY = Path(__file__).with_name("references.bib")
"""Each entry's `keywords` are the names that call for it."""


def _of_model(name: str) -> Iterator[str]:
    """Those in a name such as `bnn-flipout-adv+jpeg`, and what the catalog knows of its network."""
    kind, *defenses = re.split("[+@]", name)
    yield from defenses
    if plain := max((known for known in catalog.NETWORKS if kind.startswith(known)), key=len, default=None):
        model = catalog.NETWORKS[plain]
        yield from (plain.removesuffix(catalog.ADVERSARIAL), model.network, model.head, model.starts_from or "")
        yield "adversarial-training" * model.adversarial


def _names(results: Report) -> Iterator[str]:
    settings = results.settings
    yield from (results.manifest["pipeline"], settings["dataset"], *settings.get("defenses", ()))
    yield from (threat.partition(":")[0] + "-training" for threat in settings.get("against", ()))
    yield from results.rows.filter(["condition", "detector", "peer"]).stack()
    yield from (name for name, value in settings.get("hardening", {}).items() if value)
    yield "checks" * (not results.checks.empty)
    if results.catalogued:
        yield from (name for model in set(results.rows.get("model", ())) for name in _of_model(str(model)))


def bibliography(results: Report) -> str:
    """The text of references.bib."""
    used, chosen = set(_names(results)), []
    for entry in BIBLIOGRAPHY.read_text("utf-8").strip().split("\n\n"):
        fields, keywords = entry.split("  keywords = {")
        if used & set(keywords.rstrip("}\n").split(", ")):
            chosen.append(fields + "}\n")
    return "\n".join(chosen)
