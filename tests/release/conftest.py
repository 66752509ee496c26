import pytest

from tests.release import inputs


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return inputs.write_datasets(tmp_path_factory.mktemp("release"))
