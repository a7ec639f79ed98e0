import pytest

from conversion.harness import Mill
from tensormill_workers.convert.pipeline import warm_up


@pytest.fixture(scope="session")
def warm():
    warm_up()


@pytest.fixture
def mill(tmp_path_factory, warm):
    """Here, the converter alone: these tests need no queue."""
    return Mill(tmp_path_factory.mktemp("jobs"))
