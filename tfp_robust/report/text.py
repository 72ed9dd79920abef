"""Plain text, made safe for LaTeX and Markdown, and the wording that tables and figures share."""

import re

from tfp_robust import catalog

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    " %": r"\,\%",
    "±": r"$\pm$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{EN DASH}": "--",
    "ε": r"$\varepsilon$",
    "L∞": r"$L_\infty$",
    "L₂": r"$L_2$",
}
NONE, TIMES = "\N{EN DASH}", "\N{MULTIPLICATION SIGN}"


def latex(text: str) -> str:
    return re.sub("|".join(map(re.escape, _LATEX)), lambda match: _LATEX[match[0]], text)


def markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~$#]|&(?=\w+;)", r"\\\g<0>", text)


def budget(epsilon: float) -> str:
    """As people write it: 0.10, 8/255 or 0.005."""
    if epsilon == round(epsilon, 2):
        return f"{epsilon:.2f}"
    return f"{epsilon * 255:.0f}/255" if epsilon == round(epsilon * 255) / 255 else repr(epsilon)


def at_budget(name: str, epsilon: float | None) -> str:
    """The file name of a table or figure about the perturbations (None) or the attacks at one budget."""
    return name + ("perturbations" if epsilon is None else "attacks-" + budget(epsilon).replace("/", "-"))


def condition_label(name: str) -> str:
    """A condition's name where no group heading stands over it."""
    if name == "clean":
        return "Clean"
    method = catalog.METHODS[name]
    return f"Erase, {method.label.lower()}" if method.group == "Random erasing" else method.label


def model_label(kind: str) -> str:
    model = catalog.MODELS[kind]
    return f"{model.group} {model.label if model.bayesian else model.label.lower()}"
