import os

import pytest

# Before any test imports it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Gives each test its own folder and cache, on the CPU unless TINFORGE_DEVICE is set."""
    for name in [name for name in os.environ if name.startswith("TINFORGE_CACHE")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TINFORGE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TINFORGE_DEVICE", os.environ.get("TINFORGE_DEVICE", "cpu"))
    monkeypatch.chdir(tmp_path)
