import atexit
import contextlib
import gc
import os
import tempfile

# Before anything from Hugging Face is imported: caches of our own, and one thread for each test worker.
_CACHE = tempfile.TemporaryDirectory(prefix="unweave-tests-")
os.environ["HF_ASSETS_CACHE"] = f"{_CACHE.name}/assets"
os.environ["HF_DATASETS_CACHE"] = f"{_CACHE.name}/datasets"
os.environ["HF_METRICS_CACHE"] = f"{_CACHE.name}/metrics"
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.path.dirname(__file__), os.getenv("PYTHONPATH")]))  # noqa: PTH120

import hypothesis  # noqa: E402
import pytest  # noqa: E402

import tiny  # noqa: E402

hypothesis.settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")

SLOWEST = ("test_shipped.py", "test_docs.py", "test_toys.py")


def pytest_collection_modifyitems(items):
    """The slowest go first, so that no worker is left waiting at the end."""
    items.sort(key=lambda item: item.path.name not in SLOWEST)


def pytest_collection_finish():
    """Each training run starts the collector, which would visit the libraries' million objects every time."""
    gc.freeze()
    atexit.register(gc.unfreeze)  # or Triton's bindings report leaks at exit


@pytest.fixture(scope="session")
def subject_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("subjects") / "tiny-llama"
    tiny.subject().save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(params=["pcd", "vpd"])
def make(request):
    """Builds a tiny model of each method in turn."""
    return getattr(tiny, request.param)


@pytest.fixture(autouse=True)
def attacks(request):
    """Only the tests of VPD's own figures wait for whole attacks."""
    is_about_them = request.path.parent.name == "vpd" or request.path.name == "test_shipped.py"
    with contextlib.nullcontext() if is_about_them else tiny.short_attacks():
        yield
