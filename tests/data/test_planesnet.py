import json
import shutil

import pytest

from tfp_robust import data
from tfp_robust.errors import InputError


def load(path):
    return data.load("planesnet", path, size=20)


@pytest.fixture
def table(tmp_path, save):
    """30 chips without a plane and 10 with, as PNG files under `pngs/`; returns the same as JSON."""
    table = {"data": [], "labels": [], "scene_ids": [], "locations": []}
    for index in range(40):
        label, scene, place = int(index >= 30), "20170620_175442_0e30", [-118.25 - index, 33.5]
        name = f"{label}__{scene}__{place[0]}_{place[1]}0.png"
        pixels = save(tmp_path / "pngs/planesnet/planesnet" / name, index, (20, 20, 3))
        for column, value in zip(
            table.values(), [pixels.transpose(2, 0, 1).ravel().tolist(), label, scene, place], strict=True
        ):
            column.append(value)
    save(tmp_path / "pngs/scenes/scene_1.png", 0)
    return table


def test_folder_zip_and_json_give_the_same_stratified_split(table, tmp_path):
    (tmp_path / "planesnet.json").write_text(
        json.dumps({key: column[::-1] for key, column in table.items()}), "utf-8-sig"
    )
    archive = shutil.make_archive(tmp_path / "chips", "zip", tmp_path / "pngs")
    sets = [load(path) for path in (tmp_path / "pngs", archive, tmp_path / "planesnet.json")]
    assert len({found.fingerprint for found in sets}) == 1
    assert sets[0].test.labels.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda table: table.pop("labels"), "lacks the key 'labels'"),
        (lambda table: table["labels"].pop(), "39 labels"),
        (lambda table: table["data"][3].pop(), "chip 3: its data"),
        (lambda table: table["data"][3].__setitem__(0, 256), "chip 3: its data"),
        (lambda table: table["labels"].__setitem__(5, None), "chip 5: the label None"),
        (lambda table: table["locations"][7].__setitem__(0, float("nan")), "chip 7: the location"),
    ],
)
def test_damaged_json_is_named(table, tmp_path, damage, message):
    damage(table)
    (tmp_path / "planesnet.json").write_text(json.dumps(table))
    with pytest.raises(InputError, match=message):
        load(tmp_path / "planesnet.json")


def test_a_chip_without_a_label_is_named(table, tmp_path, save):
    save(tmp_path / "pngs/planesnet/planesnet/chip.png", 0)
    with pytest.raises(InputError, match=r"chip\.png has no label"):
        load(tmp_path / "pngs")
