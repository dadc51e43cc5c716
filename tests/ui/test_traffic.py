from kafkalite.ui.traffic import Audit


def test_a_record_is_missing_only_once_the_reader_has_passed_it_and_repeated_when_read_again():
    audit = Audit()
    first, lost, third = (audit.on_sent() for _ in range(3))
    audit.on_read(first, 0, 0)  # before its acknowledgement
    for number in (first, lost, third):
        audit.on_acknowledged(number, 0, number)
    assert (audit.missing, audit.is_settled) == (0, False)

    audit.on_read(third, 0, 2)
    audit.on_read(third, 0, 3)
    assert (audit.acknowledged, audit.read, audit.missing, audit.repeated) == (3, 2, 1, 1)
    assert audit.is_settled
