"""The sentences and tables about patches, targets, shadows and corruptions."""

from collections.abc import Iterator, Sequence
from typing import Any

from tfp_robust import catalog
from tfp_robust.core.units import CORRUPTIONS, MEAN_CORRUPTION, NORMS, SEVERITIES, SHADOW_DEPTH, Named
from tfp_robust.report import intervals
from tfp_robust.report.by_model import DAGGER_NOTE, averaged, by_model, means, named
from tfp_robust.report.plot import Plot
from tfp_robust.report.results import select
from tfp_robust.report.table import Column, Table
from tfp_robust.report.text import NONE, TIMES, listed, mean_of, with_interval
from tfp_robust.studies.audit import threat_figures
from tfp_robust.studies.audit.results import Audit
from tfp_robust.studies.audit.threat_results import MIDDLE, cases, size

SIMULATED = "These threats are simulations on images: nothing was printed or photographed."

Case = tuple[str, str, float]


def tried(audit: Audit) -> Iterator[str]:
    """For the opening: which threats were tried, and which were not. Earlier releases had no choice."""
    settings = audit.settings
    if "patch_sizes" not in settings:
        return
    sides = listed([f"{side}{TIMES}{side}" for side in settings["patch_sizes"]])
    threats = {
        ("changes within L₂", "--l2-epsilons"): settings["l2_epsilons"],
        (f"patches of {sides}" if sides else "patches", "--patch-sizes"): sides,
        ("class stickers", "--patch-sizes, and 4 images of a class"): len(audit.stickers),
        ("chosen targets", "--targets"): len(audit.targets),
        ("shadows", "--shadows"): settings["shadows"],
        ("weather and camera faults", "--corruptions"): settings["corruptions"],
        ("noise and erasing", "--perturbations"): settings["perturbations"],
    }
    done = ["changes within L∞", *(name for (name, _), ran in threats.items() if ran)]
    left = [f"{name} ({option})" for (name, option), ran in threats.items() if not ran]
    yield (
        f"Threats tried: {'; '.join(done)}. Not tried: {'; '.join([*left, 'anything printed or photographed'])}. "
        "A figure says nothing about a threat that was not tried."
    )


def _cases(audit: Audit) -> list[Case]:
    if "patch_sizes" not in audit.settings:
        return []
    every = cases(audit.settings, audit.budgets(catalog.SMALL, catalog.HEADLINE))
    return [case for case in every if len(audit.where(condition=case[1], epsilon=case[2]))]


def _untargeted(audit: Audit) -> list[tuple[str, Named]]:
    """The worst cases that every model met on the same images, each in words."""
    named = [Named("patch", side) for side in audit.settings.get("patch_sizes", ())]
    named += [Named("shadow", SHADOW_DEPTH)] * audit.settings.get("shadows", False)
    named += [Named("corruption", MIDDLE)] * audit.settings.get("corruptions", False)
    return [(f"the worst {size(each.norm, each.epsilon)}", each) for each in named]


def findings(audit: Audit) -> Iterator[str]:
    """What each model keeps, whether it does better than the first or the control, and which targets are reached."""
    if threats := _untargeted(audit):
        for key in audit.models:
            kept = [f"{audit.accuracy(key, t.condition, t.epsilon).value:.1f} % under {words}" for words, t in threats]
            yield f"{named(audit, key)} keeps {listed(kept)}."
        over = catalog.CONTROL if audit.catalogued else next(iter(audit.models))
        if over in audit.trusted_models:
            yield from (_against(audit, key, over, threats) for key in audit.trusted_models if key != over)
    if len(audit.targets):
        yield from _targets_reached(audit)


def _against(audit: Audit, key: str, over: str, threats: list[tuple[str, Named]]) -> str:
    found: dict[str, list[str]] = {
        "does better under": [],
        "does worse under": [],
        "shows no clear difference under": [],
    }
    better, worse, alike = found.values()
    for words, threat in threats:
        gain = audit.gain(key, threat.condition, threat.epsilon, over)
        (better if gain.low > 0 else worse if gain.high < 0 else alike).append(
            f"{words} ({with_interval(gain, '+.1f')})"
        )
    verdicts = "; it ".join(f"{verdict} {listed(under)}" for verdict, under in found.items() if under)
    return f"Beside {audit.models[over].name}, in points, {audit.models[key].name} {verdicts}."


def _targets_reached(audit: Audit) -> Iterator[str]:
    for (key, in_map), rows in threat_figures.customary(audit).groupby(["model", "map"], sort=False):
        counts = rows.groupby(["norm", "epsilon"], sort=False)[["reached", "n"]].sum().reset_index()
        shares = [f"{row.reached:,} of {row.n:,} times with {_with(row)}" for row in counts.itertuples()]
        pairs = (rows.source_class + " into " + rows.target_class).unique()
        aim = (
            "one class into any chosen other" if in_map else pairs[0] if len(pairs) == 1 else "a source into its target"
        )
        yield f"Against {named(audit, key)}, an attacker turns {aim} {listed(shares)}."


def _with(row: Any) -> str:
    return ("" if row.norm in NORMS else "a ") + size(row.norm, row.epsilon)


def _by_case(audit: Audit, name: str, caption: str, columns: Sequence[Column], stubs: dict[Any, list[str]]) -> Table:
    """A table whose columns belong to the models."""
    note = DAGGER_NOTE.replace("row", "column") if audit.distrusted else ""
    return Table.of(name, caption + note, "Threat", stubs, columns)


def _accuracy(audit: Audit, key: str, condition: str, epsilon: float | None) -> str:
    rows = audit.where(model=key, condition=condition, epsilon=epsilon)
    if rows.empty:
        return NONE
    return with_interval(intervals.share(rows.accuracy.to_numpy(), rows.n.to_numpy(), audit.overlap))


def overview(audit: Audit) -> Table:
    """Each model's accuracy under each threat."""
    shown = [("Clean", "clean", None), *_cases(audit)]
    columns = [
        ("", named(audit, key), {case: _accuracy(audit, key, *case[1:]) for case in shown}) for key in audit.models
    ]
    caption = f"Accuracy (%) under each threat, with 95 % intervals, on {audit.subject()} unless it is about a class."
    if audit.settings["targets"]:
        caption += " Under a target, it is the share of the sources' images that were not turned into any of theirs."
    if len(audit.stickers):
        caption += " Under a sticker, it is that of the classes' images which the sticker was not made on."
    return _by_case(audit, "threats", caption, columns, {case: [case[0]] for case in shown})


def alarm(audit: Audit) -> Table:
    """How many of each threat's errors the alarm catches."""
    shown = [case for case in _cases(audit) if len(select(audit.alarm, condition=case[1], epsilon=case[2]))]

    def cells(rows: Any, measure: str, form: str) -> dict[Case, str]:
        return {case: mean_of(select(rows, condition=case[1], epsilon=case[2])[measure], form) for case in shown}

    columns = []
    for key in audit.models:
        own = select(audit.alarm, model=key)
        columns.append((named(audit, key), "Errors", cells(own, "positives", ".0f")))
        for score, rows in own.groupby("score", sort=False):
            columns.append((named(audit, key), catalog.SCORES[str(score)], cells(rows, "detection", ".1f")))
    caption = (
        "The errors that each threat causes, and the share of them that each score of uncertainty catches (%) at 5 % "
        "false alarms. These attackers do not know the alarm, and one who did would be caught less often."
    )
    return _by_case(audit, "threats-alarm", averaged(audit, caption), columns, {case: [case[0]] for case in shown})


def targets(audit: Audit) -> Table:
    """For each named pair and budget, the images that reached the target."""
    rows = select(audit.targets, map=False)
    counts = rows.groupby(["model", "source", "target", "norm", "epsilon"], sort=False)[["reached", "n"]].sum()
    stubs = {
        (row.source, row.target, row.norm, row.epsilon): [
            f"{row.source_class} into {row.target_class}",
            size(row.norm, row.epsilon),
        ]
        for row in rows.sort_values(["source", "target"], kind="stable").itertuples()
    }
    cells = {case: f"{reached:,} of {count:,}" for case, reached, count in counts.itertuples()}
    columns = [("", named(audit, key), {case: cells.get((key, *case), NONE) for case in stubs}) for key in audit.models]
    return _by_case(
        audit, "targets", "The images of each source that the attacker turned into its target.", columns, stubs
    )


def stickers(audit: Audit) -> Table:
    """For each sticker, the unseen images that it fooled, beside a grey sticker's."""
    rows = audit.stickers.assign(
        aim=audit.stickers.source_class + " into " + audit.stickers.target_class.astype(object).fillna("any other")
    )
    counts = rows.groupby(["model", "aim", "side"])[["n", "fooled_grey", "fooled_sticker"]].sum()
    stubs = {(aim, side): [aim, f"{side}{TIMES}{side}"] for _, aim, side in counts.index}
    columns = [
        (named(audit, key), label, {case[1:]: f"{count:,}" for case, count in counts[column].items() if case[0] == key})
        for key in audit.models
        for label, column in {"Images": "n", "Grey": "fooled_grey", "Made": "fooled_sticker"}.items()
    ]
    caption = (
        "One sticker for a whole class, on images that it was not made on, each at a random place, angle and light. "
        "Grey counts the images that a plain grey sticker fools, and Made those that the attacker's does. The files "
        "are in the folder stickers."
    )
    return _by_case(audit, "stickers", caption, columns, dict(sorted(stubs.items())))


def corruptions(audit: Audit) -> Table:
    """The mean and the worst case at each severity."""
    conditions = {"Mean, by severity": MEAN_CORRUPTION, "Worst case, up to severity": Named("corruption", 1).condition}
    columns = [
        (group, str(level), means(audit.where(condition=condition, epsilon=level)))
        for group, condition in conditions.items()
        for level in SEVERITIES
    ]
    caption = (
        f"Accuracy (%) on {audit.subject()} under {len(CORRUPTIONS)} kinds of corruption. In the worst case, an image "
        "must be right under every kind, at that severity and at all lower ones."
    )
    return by_model(audit, "corruptions", caption, columns)


def section(audit: Audit) -> Iterator[str | Table | Plot]:
    """All about these threats. An audit that tried none gives nothing."""
    if not _cases(audit):
        return
    yield from (SIMULATED, overview(audit), alarm(audit))
    if len(audit.stickers):
        yield stickers(audit)
    if len(audit.targets) and not audit.targets["map"].all():
        yield targets(audit)
    yield from threat_figures.maps(audit)
    if audit.settings["corruptions"]:
        yield from (corruptions(audit), threat_figures.corruptions(audit))
    yield from threat_figures.sheets(audit)
