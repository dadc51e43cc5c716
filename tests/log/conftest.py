import pytest

from tests.log.disk import Disk


@pytest.fixture
def new_disk(tmp_path):
    disks = []

    def make(**options):
        disks.append(Disk(tmp_path / f"disk-{len(disks)}", **options))
        return disks[-1]

    yield make
    for disk in disks:
        disk.kill()
