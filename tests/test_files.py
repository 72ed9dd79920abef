import errno
import fcntl

import numpy as np
import pytest

from tfp_robust import files
from tfp_robust.errors import InputError, blamed_on

IMAGES = np.random.default_rng(0).integers(256, size=(2, 3, 4, 4, 3))


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_flock_is_refused(tmp_path, monkeypatch, code):
    def no_flock(*arguments):
        raise OSError(code, "not here")

    monkeypatch.setattr(fcntl, "flock", no_flock)
    with pytest.raises(InputError, match=f"{tmp_path} cannot lock"), files.locked(tmp_path / "job"):
        pass


def test_a_killed_process_frees_its_lock(tmp_path, start):
    hold = "import sys, time, pathlib, tfp_robust.files as f; (l := f.locked(pathlib.Path(sys.argv[1]))).acquire()"
    lock = files.locked(tmp_path / "job")
    with start("-uc", f"{hold}; print(); time.sleep(60)", tmp_path / "job") as holder:
        holder.stdout.readline()
        with pytest.raises(TimeoutError):
            lock.acquire(blocking=False)
        holder.kill()
    with lock.acquire(blocking=False):
        assert lock.is_locked


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("a.png", lambda path: files.read_sheet(path, 2, 3)),
        ("a.npz", lambda path: files.read_arrays(path)["images"]),
        ("a.npz", lambda path: files.read_arrays(path, lazy="images")["images"][:]),
    ],
)
def test_damage_at_any_byte_is_named_or_harmless(tmp_path, name, read):
    files.write_sheet(tmp_path / "a.json", IMAGES / 255)
    files.write_arrays(tmp_path / "a.npz", {"images": IMAGES.astype(np.uint8)})
    path = tmp_path / name
    whole, messages = path.read_bytes(), []
    for place in range(len(whole)):
        for content in (whole[:place], whole[:place] + bytes([whole[place] ^ 3]) + whole[place + 1 :]):
            path.write_bytes(content)
            try:
                np.testing.assert_array_equal(read(path), IMAGES)
            except InputError as error:
                messages.append(str(error))
    assert len(messages) > len(whole)
    assert all(message.startswith(f"{path} is damaged") for message in messages)


@pytest.mark.parametrize("content", [b"", b'{"format": 1', b"[]", b"{}", b"\xff\x00\xfe", b"[" * 10**5], ids=len)
def test_damaged_json_is_named(tmp_path, content):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.json is damaged"):
        files.read_json(tmp_path / "a.json", version=1)


def test_a_folders_hash_follows_links_and_names(tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "weights").write_text(name)
    (model := tmp_path / "model").mkdir()
    (model / "loop").symlink_to(model)
    hashes = set()
    for version, target in (("1", "old"), ("1", "new"), ("2", "new"), ("1", "old")):
        (model / version).symlink_to(tmp_path / target)
        hashes.add(files.digest_files(model))
        (model / version).unlink()
    assert len(hashes) == 3


def test_an_array_in_an_error_does_not_crowd_out_its_cause():
    with pytest.raises(InputError, match=r"object \[\.\.\.\] is no tensor"), blamed_on("the attack failed"):
        raise ValueError(f"object {np.random.default_rng(0).random((2, 8, 8, 3))} is no tensor")
