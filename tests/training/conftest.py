import pytest

from support import command
from support_training import STEPS, arguments


@pytest.fixture(scope="session")
def straight(faces, tmp_path_factory):
    """A run that one process took to its end without a stop."""
    folder = tmp_path_factory.mktemp("straight")
    command(*arguments(faces, folder, "--iterations", STEPS))
    return folder
