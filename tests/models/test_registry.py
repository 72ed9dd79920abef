import functools
import os
import subprocess
import sys

import numpy as np
import pytest

from tfp_robust import catalog
from tfp_robust.core import registry
from tfp_robust.errors import InputError

METHODS = """
    import numpy as np
    from tfp_robust.core.options import Share, options

    NAMES, TABLE = {"a", "b", "c"}, np.arange(3)

    @options
    class Checked:
        amount: Share = 0.5

    class Plain:
        def __init__(self, amount=0.5):
            self.amount = amount

        def __call__(self):
            import helper
            return helper.GAIN, NAMES, TABLE

    ready = Plain(0.25)
"""


class Darken:
    def __init__(self, amount):
        self.amount = amount


def scaled(gain):
    return lambda x: gain * x


def test_own_methods_are_built_from_classes_or_taken_as_they_are(write):
    write(METHODS)
    assert catalog.build("mine:Checked", amount=0.1).amount == catalog.build("mine:Plain", amount=0.1).amount == 0.1
    assert catalog.build("mine:ready").amount == 0.25
    for name, settings in [("Checked", {"amount": 2}), ("Plain", {"amout": 1}), ("ready", {"amount": 1})]:
        with pytest.raises(InputError, match=f"mine:{name}.*amou"):
            catalog.build(f"mine:{name}", **settings)


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("", "yours:tiny", "no module yours"),
        ("", "mine.py:tiny", "leave out the .py"),
        ("", "mine:tiny", "mine.py has no tiny"),
        ("", "mine:", "not of the form module:name"),
        ("", "mine:Darken-0123abcd", "another Python process"),
        ("1 / 0", "mine:tiny", "importing mine failed .ZeroDivisionError"),
        ("def", "mine:tiny", "importing mine failed .SyntaxError"),
        ("import absent_library", "mine:tiny", "importing mine failed .*absent_library"),
        ("raise SystemExit(2)", "mine:tiny", "exits when imported"),
    ],
)
def test_a_wrong_name_gets_one_line(write, source, name, message):
    write(source)
    with pytest.raises(InputError, match=message) as caught:
        catalog.resolve(name)
    assert "\n" not in str(caught.value)


def test_objects_are_named_by_their_settings():
    assert catalog.name_of(Darken) == f"{__name__}:Darken"
    for make in (Darken, scaled, lambda x: functools.partial(scaled, x), lambda x: Darken(np.full(2000, x))):
        first, again, other = (catalog.name_of(make(amount)) for amount in (0.1, 0.1, 0.2))
        assert first == again != other
        assert catalog.code_key(first) != catalog.code_key(other)
    assert catalog.build(catalog.name_of(Darken(0.3))).amount == 0.3


def test_the_key_follows_edits_to_the_module_and_to_what_it_imports(write):
    def key():
        registry.refresh()
        return catalog.code_key("mine:Plain")

    write(METHODS)
    write("GAIN = 1", "helper")
    first = key()
    write("", "unrelated")
    assert key() == first
    write("GAIN = 2", "helper")
    assert catalog.code_key("mine:Plain") == first  # a run keeps the key of the code that it loaded
    second = key()
    write(METHODS.replace("0.5", "0.7"))
    assert len({first, second, key()}) == 3
    assert catalog.build("mine:Plain").amount == 0.7


def test_the_key_of_a_notebooks_function_follows_the_globals_and_functions_that_it_uses():
    def key(cell):
        exec(cell, notebook)
        return catalog.code_key(catalog.name_of(notebook["tiny"]))

    notebook = {"__name__": "__main__"}
    first = key("WIDTH = 1\ndef block(): return WIDTH\ndef tiny(): return block()")
    assert key("OTHER = 1") == first
    assert len({first, key("WIDTH = 2"), key("def block(): return -WIDTH")}) == 3


def test_keys_and_names_are_the_same_in_every_process(write):
    write(METHODS)
    names = "'mine:Checked', 'mine:ready', c.name_of(c.build('mine:Plain'))"
    command = [sys.executable, "-P", "-c", f"from tfp_robust import catalog as c; print(*map(c.code_key, [{names}]))"]
    printed = {subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"}
    assert len(printed) == 1


def test_labels_need_no_module():
    found = catalog.labels(["cnn", "fgsm", "absent:a", "absent:b-adv", "other:a"])
    assert found["fgsm"] == {"group": "White-box attacks", "label": "FGSM"}
    assert [found[name]["label"] for name in ("absent:a", "absent:b-adv")] == ["absent:a", "b"]
    assert found["absent:b-adv"]["adversarial"]
    assert len({found[name]["color"] for name in ("cnn", "absent:a", "absent:b-adv", "other:a")}) == 4


def test_file_names_are_plain_and_distinct():
    names = ["mine:tiny", "mine:Tiny", "a.b:c", "a:b.c", "../x:y", "m:" + "x" * 300]
    safe = [catalog.file_name(name) for name in names]
    assert len({name.lower() for name in safe}) == len(names)
    assert not any(set(name) & set(":/") or name.startswith(".") or len(name) > 70 for name in safe)
    assert catalog.file_name("cnn+jpeg") == "cnn+jpeg"
