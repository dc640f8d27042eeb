import hashlib
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent

# Seeded and quick. The function-scoped fixtures only choose a back end, so examples may share them.
settings.register_profile(
    "pcssl",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("pcssl")


def source_digest():
    """As CMakeLists.txt computes it."""
    sources = [p for p in ROOT.glob("csrc/**/*") if p.suffix in {".h", ".cpp", ".cuh", ".cu"}]
    files = [ROOT / "CMakeLists.txt", *sorted(sources, key=Path.as_posix)]
    digests = "".join(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)
    return hashlib.sha256(digests.encode()).hexdigest()


def pytest_configure():
    try:
        module = import_module("_pcssl_baseline")
    except ImportError as error:
        raise pytest.UsageError(f"No compiled kernels ({error}): run `pip install .`") from error
    if module.source_digest != source_digest():
        raise pytest.UsageError(
            f"{module.__file__} was built from other sources than these: run `pip install .`"
        )


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Keeps the tests and benchmarks out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PCSSL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
