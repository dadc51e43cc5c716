from kafkalite.log.change_file import ChangeFile
from kafkalite.log.files import Disk


def opened(path):
    file = ChangeFile(path, Disk(), sync=False)
    return file, file.read()


def test_a_change_takes_no_new_space_until_the_file_is_written_afresh_with_the_whole(tmp_path):
    path = tmp_path / "changes"
    file, _ = opened(path)
    file.append("first", lambda: "whole")
    size_bytes = path.stat().st_size
    file.append("second", lambda: "unused")
    assert (opened(path)[1], path.stat().st_size) == (["whole", "second"], size_bytes)

    file.append("x" * size_bytes, lambda: "whole again")
    assert opened(path)[1] == ["whole again"]


def test_a_change_that_is_torn_at_any_byte_ends_the_file_and_nothing_after_it_ever_returns(tmp_path):
    path = tmp_path / "changes"
    file, _ = opened(path)
    for change in ("whole", "torn", "late"):
        file.append(change, lambda: "whole")
    content = path.read_bytes()
    start = content.index(b"\n") + 1

    for position in range(start, content.index(b"\n", start) + 1):
        path.write_bytes(content[:position] + b"\0" + content[position + 1 :])
        file, changes = opened(path)
        assert changes == ["whole"]
        file.append("next", lambda: "whole and next")
        assert opened(path)[1] == ["whole and next"]
