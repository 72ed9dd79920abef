import sys
import textwrap

import pytest

from tfp_robust.core import registry


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a user's module into a fresh working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lambda source, name="mine": (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
    registry.refresh(everything=True)
