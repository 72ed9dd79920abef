import hashlib
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from pathlib import Path

import pytest

from tfp_robust import data
from tfp_robust.data import gtsrb
from tfp_robust.errors import InputError

LABELS = "Filename;Width;ClassId\n00000.ppm;9;12\n00001.ppm;9;2\n"


def load(path):
    return data.load("gtsrb", path, size=8)


@pytest.fixture
def official(tmp_path, save):
    """Two classes of three tracks, at mixed sizes, in `official/` and again in `kaggle/`."""
    for seed, (label, track, frame) in enumerate(product([2, 12], range(3), range(2))):
        name = f"{track:05}_{frame:05}"
        pixels = save(tmp_path / f"official/GTSRB/Final_Training/Images/{label:05}/{name}.ppm", seed, (9 + seed, 12, 3))
        for copy in ("Train", "more/train"):
            save(tmp_path / f"kaggle/{copy}/{label}/{label:05}_{name}.png", pixels)
    for index in range(2):
        pixels = save(tmp_path / f"official/GTSRB/Final_Test/Images/{index:05}.ppm", 100 + index)
        save(tmp_path / f"kaggle/Test/{index:05}.png", pixels)
    save(tmp_path / "kaggle/Meta/0.png", 0)
    (tmp_path / "official/GT-final_test.csv").write_text(LABELS)
    (tmp_path / "official/GTSRB/Final_Test/Images/GT-final_test.test.csv").write_text("Filename\n00000.ppm\n")
    (tmp_path / "kaggle/Test.csv").write_text("Width,ClassId,Path\n9,12,Test/00000.png\n9,2,Test/00001.png\n")
    (tmp_path / "kaggle/Test/GT-final_test.csv").touch()
    return tmp_path / "official"


def test_both_layouts_load_alike_as_folders_and_zips(official):
    folders = [official, official.with_name("kaggle")]
    sets = [load(path) for path in folders + [shutil.make_archive(folder, "zip", folder) for folder in folders]]
    assert len({found.fingerprint for found in sets}) == 1
    found = sets[0]
    assert (found.test.labels.tolist(), found.train.images.shape, len(found.classes)) == ([12, 2], (8, 8, 8, 3), 43)
    assert found.validation.labels.tolist() == [2, 2, 12, 12]
    assert not {name[:-6] for name in found.train.ids} & {name[:-6] for name in found.validation.ids}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + LABELS.replace("\n", "\r\n"),
        LABELS.replace(";", "\t").upper(),
        "GTSRB; test labels\n\n" + LABELS.replace("12\n", "12\n;;\n\n"),
        '"ClassId", "Path"\n"12.0", "Test\\00000.png"\n 2 , Test/00001.png\n',
    ],
)
def test_labels_as_people_save_them(official, text):
    (official / "GT-final_test.csv").write_bytes(text.encode())
    assert load(official).test.labels.tolist() == [12, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LABELS.replace("00001.ppm;9;2\n", ""), r"00001\.ppm has no label"),
        (LABELS.replace(";2\n", ";\n"), r"GT-final_test\.csv, line 3 \(00001\)"),
        (LABELS.replace(";2\n", ";43\n"), "'43' is not a class"),
        (LABELS + "00000.ppm;9;3\n", "label 3 here and 12 elsewhere"),
        (LABELS.replace(";2\n", ";9;2\n"), "line 3 has more cells"),
        ("a;b\n1;2\n", "no header"),
    ],
)
def test_a_missing_or_wrong_label_is_named(official, text, message):
    (official / "GT-final_test.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load(official)


def test_a_changed_label_or_image_is_noticed(official, save):
    fingerprints = [load(official).fingerprint]
    (official / "GT-final_test.csv").write_text(LABELS.replace(";2\n", ";3\n"))
    fingerprints.append(load(official).fingerprint)
    save(official / "GTSRB/Final_Test/Images/00000.ppm", 7)
    assert len({*fingerprints, load(official).fingerprint}) == 3


@pytest.fixture
def server(official, tmp_path, monkeypatch):
    served = tmp_path / "served"
    parts = ["GTSRB/Final_Training", "GTSRB/Final_Test", "GT-final_test.csv"]
    archives = [
        Path(shutil.make_archive(served / Path(name).stem, "zip", official, part))
        for name, part in zip(gtsrb.CHECKSUMS, parts, strict=True)
    ]
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(gtsrb, "URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(gtsrb, "CHECKSUMS", {a.name: hashlib.md5(a.read_bytes()).hexdigest() for a in archives})
        monkeypatch.setenv("TFP_ROBUST_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def test_the_download_happens_once(server, official):
    expected = load(official).fingerprint
    assert load(None).fingerprint == expected
    shutil.rmtree(official.with_name("served"))
    assert load(None).fingerprint == expected


def test_a_damaged_download_is_fetched_again(server, tmp_path):
    expected = load(None).fingerprint
    (tmp_path / "cache/gtsrb/GTSRB_Final_Test_Images.zip").write_bytes(b"PK")
    (tmp_path / "cache/gtsrb/tmpkilled").touch()
    assert load(None).fingerprint == expected
    assert len(list((tmp_path / "cache/gtsrb").iterdir())) == 3


def test_a_download_with_a_wrong_checksum_is_not_kept(server, tmp_path):
    (tmp_path / "served/GTSRB_Final_Test_GT.zip").write_bytes(b"not it")
    with pytest.raises(InputError, match=r"GTSRB_Final_Test_GT\.zip lacks the MD5"):
        load(None)
    assert len(list((tmp_path / "cache/gtsrb").iterdir())) == 2


def test_offline_the_message_says_what_to_get_and_where_to_put_it(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError) as raised:
        load(None)
    assert all(part in str(raised.value) for part in [*gtsrb.CHECKSUMS, gtsrb.URL, str(tmp_path / "cache/gtsrb")])
