"""`flush.messages`, in a directory that does not sync every append."""


def test_every_third_record_is_stored_only_once_it_is_synced_and_then_survives_a_power_cut(new_disk):
    disk = new_disk(flush_messages=3, segment_bytes=200)
    stored = []
    for _ in range(7):
        disk.fill(1)
        stored.append(disk.log.stored_offset)
        disk.store()
        assert disk.log.stored_offset == disk.log.end_offset
    assert stored == [1, 2, 2, 4, 5, 5, 7]

    disk.cut_power()
    assert disk.open().end_offset == 6
