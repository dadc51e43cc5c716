import bz2
import gzip
import io
import json
import lzma
import subprocess
import tarfile
import uuid
import zipfile
from datetime import UTC, date, datetime, time
from decimal import Decimal

import lz4.frame
import pyarrow as pa
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import feather, orc, parquet

from kafkalite.cli.produce.json_text import json_lines, json_text
from tests.cli.commands import KAFKALITE

LINES = [b'{"id": %d}' % number for number in range(100)]
TEXT = b"\n".join(LINES) + b"\n"
CODECS = [gzip.compress, bz2.compress, lzma.compress, zstandard.compress, lz4.frame.compress]
CSV = (
    "id,zip,total,paid,note\n"
    '1,01234,9.50,true,"a, ""b""\nc"\n'
    "20000000000000000001,99501,NA,FALSE,NA\n3,,1e3,,é\n"
)
CSV_ROWS = [
    '{"id":1,"zip":"01234","total":9.50,"paid":true,"note":"a, \\"b\\"\\nc"}',
    '{"id":20000000000000000001,"zip":"99501","total":null,"paid":false,"note":"NA"}',
    '{"id":3,"zip":null,"total":1e3,"paid":null,"note":"é"}',
]


def written(write, table=None, **options):
    write(table or pa.table({"id": range(100)}), file := io.BytesIO(), **options)
    return file.getvalue()


def zipped(_, file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("orders.jsonl", TEXT)


def tarred(_, file):
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("orders.jsonl"))


@pytest.fixture
def values(stored):
    return lambda: [record.value.decode() for record in stored()]


@pytest.mark.parametrize("compress", CODECS)
def test_compressed_lines_are_read_to_the_end_of_the_last_member(produce, stored, compress):
    content = compress(b"\xef\xbb\xbf" + TEXT[:500]) + compress(TEXT[500:])

    assert "cut short" in produce(content[:-12]).refusal()
    assert produce(content, "--json").json["records"] == 100
    assert [record.value for record in stored()] == LINES


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (written(parquet.write_table), "add --format parquet"),
        (gzip.compress(written(parquet.write_table)), "add --format parquet"),
        (written(orc.write_table), "an ORC file"),
        (written(feather.write_feather), "an Arrow file"),
        (written(zipped), "a ZIP archive"),
        (written(tarred), "an archive"),
        (b"Obj\x01\x04\x14avro.codec\x08null\n", "an Avro file"),
        (gzip.compress(gzip.compress(TEXT)), "compressed twice"),
    ],
    ids=range(8),
)
def test_a_binary_format_is_not_cut_into_lines(produce, stored, content, cause):
    assert cause in produce(content).refusal()
    assert stored() == []


def test_text_that_begins_like_a_binary_format_is_text(produce, values):
    lines = ["PAR1", "ORC", "BZh9", "PK", "GIF89a"]
    for line in lines:
        produce(f"{line}\n")

    assert values() == lines


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CSV, []),
        ("\ufeff\r\n" + CSV.replace("note\n", " note \r\n\r\n,,,,\r\n \r\n")[:-1], []),
        ("sep=;\n" + CSV.replace(",", ";").replace("a;", "a,"), []),
        (CSV.replace(",", "\t").replace("a\t", "a,"), []),
        (
            "Orders\nof May\n" + CSV.replace(",", ":").replace("a:", "a,"),
            ["--skip-lines", 2, "--delimiter", ":"],
        ),
        (CSV.replace("\n", ",\n").replace('"",\nc', '""\nc'), []),
        (gzip.compress(CSV.encode()), []),
    ],
    ids=range(7),
)
def test_a_csv_file_gives_the_same_rows_however_it_was_saved(produce, values, content, options):
    assert produce(content, "--format", "csv", "--json", *options).json["records"] == 3
    assert values() == CSV_ROWS


def test_spaced_fields_decimal_commas_and_whole_keys_with_a_point_are_understood(produce, stored):
    content = "id; city; total; count\n7,0; Köln; 1,50; 1.234\n"
    produce(content, "--format", "csv", "--decimal-comma", "--key-field", "id")

    [record] = stored()
    assert (record.key, record.value.decode()) == (
        b"7",
        '{"id":7.0,"city":"Köln","total":1.50,"count":"1.234"}',
    )


def test_a_column_is_text_from_its_first_row_if_a_late_row_has_text(produce, values):
    produce("zip,filler\n" + f"12345,{'x' * 100_000}\n" * 50 + "K1A 0B1,\n", "--format", "csv")

    assert [json.loads(value)["zip"] for value in values()] == ["12345"] * 50 + ["K1A 0B1"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n1,2\n3,4,5\n", "the row '3,4,5' has 3"),
        ("Orders,\na,b\n1,2\n", "--skip-lines"),
        ("a,b,a\n1,2,3\n", "more than one column named 'a'"),
        ('a,b\n1,"open\n2,x\n', "never closed"),
        pytest.param('a,b\n1,"open\n' + "2,x\n" * (3 << 20), "never closed", id="open for long"),
        ("a,b\n1,é\n".encode("cp1252"), "save it as UTF-8"),
        ("é,b\n1,2\n".encode("cp1252"), "save it as UTF-8"),
        ("a,b\n1,2\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_bad_csv_file_sends_nothing(produce, stored, content, cause):
    assert cause in produce(content, "--format", "csv").refusal()
    assert stored() == []


@pytest.mark.parametrize("content", ["", "a,b", "a,b\n", "\n\n"])
def test_a_csv_file_can_have_no_rows(produce, content):
    assert produce(content, "--format", "csv", "--json").json["records"] == 0


@pytest.mark.parametrize(
    ("column", "text"),
    [
        (pa.array([2**64 - 1], pa.uint64()), "18446744073709551615"),
        (pa.array([Decimal("12345678901234567890.10")]), "12345678901234567890.10"),
        (pa.array([0.1], pa.float32()), "0.1"),
        (pa.array([[float("nan"), float("-inf"), None]]), '["NaN","-Infinity",null]'),
        (pa.array([1], pa.timestamp("ns", "America/New_York")), '"1970-01-01T00:00:00.000000001Z"'),
        (pa.array([datetime(9999, 12, 31)], pa.timestamp("ms")), '"9999-12-31T00:00:00.000"'),
        (pa.array([{"at": time(10), "on": date(2024, 1, 31)}]), '{"at":"10:00:00.000000","on":"2024-01-31"}'),
        (pa.array([1500], pa.duration("ms")), '"PT1.500S"'),
        (pa.array([b"\xff\n"]), '"/wo="'),
        (pa.array([[(1, "a"), (2, None)]], pa.map_(pa.int8(), pa.string())), '{"1":"a","2":null}'),
        (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), "[1,2]"),
        (pa.array(["a\n"]).dictionary_encode(), '"a\\n"'),
        (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), '"00000000-0000-0000-0000-000000000001"'),
        (pa.nulls(1), "null"),
    ],
    ids=lambda each: str(getattr(each, "type", "")),
)
def test_a_parquet_value_keeps_all_that_it_says(produce, values, column, text):
    table = pa.table({"x": pa.concat_arrays([column, pa.nulls(1, column.type)])})
    content = written(parquet.write_table, table)
    if pa.types.is_fixed_size_list(column.type):
        try:
            parquet.read_table(pa.BufferReader(content))
        except pa.ArrowInvalid:
            pytest.skip("This pyarrow cannot read a null list of a fixed size")
    produce(content, "--format", "parquet")

    assert values() == [f'{{"x":{text}}}', '{"x":null}']


def test_sparks_old_timestamps_do_not_wrap_round(produce, values):
    table = pa.table({"until": [datetime(9999, 12, 31, tzinfo=UTC)]})
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    produce(written(parquet.write_table, table, **options), "--format", "parquet")

    assert values() == ['{"until":"9999-12-31T00:00:00.000000"}']


def test_old_timestamps_keep_their_nanoseconds_at_any_depth(produce, values):
    kind, text = pa.timestamp("ns"), '"1970-01-01T00:00:01.000002030"'
    nested = pa.struct({"list": pa.list_(kind), "map": pa.map_(kind, kind)})
    at = 1_000_002_030
    columns = {
        "id": [1, 2],
        "a.t": pa.array([at, None], kind),
        "in": pa.array([{"list": [None, at], "map": [(at, at)]}, None], nested),
    }
    options = {"use_deprecated_int96_timestamps": True, "row_group_size": 1}
    produce(written(parquet.write_table, pa.table(columns), **options), "--format", "parquet")

    assert values() == [
        f'{{"id":1,"a.t":{text},"in":{{"list":[null,{text}],"map":{{{text}:{text}}}}}}}',
        '{"id":2,"a.t":null,"in":null}',
    ]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(
        st.none()
        | st.lists(
            st.none()
            | st.fixed_dictionaries(
                {"s": st.none() | st.text(), "n": st.floats(allow_nan=False, allow_infinity=False)}
            )
        ),
        min_size=1,
    )
)
def test_nested_values_come_back_from_their_json(rows):
    column = pa.array([[], *rows], pa.list_(pa.struct({"s": pa.string(), "n": pa.float64()})))[1:]

    lines = json_lines(['"x"'], [json_text(column)]).split(b"\n")[:-1]

    assert [json.loads(line, parse_int=float) for line in lines] == [{'"x"': row} for row in rows]


def test_parquet_comes_through_a_pipe_with_a_key_for_each_row(shared_cluster, topic, stored):
    command = [*KAFKALITE, "produce", topic, "--servers", shared_cluster.grpc_servers]
    content = written(parquet.write_table, row_group_size=30)
    subprocess.run([*command, "--format", "parquet", "--key-field", "id"], input=content, check=True)

    assert [(each.key, each.value) for each in stored()] == [
        (b"%d" % n, b'{"id":%d}' % n) for n in range(100)
    ]


def test_what_is_no_whole_parquet_file_is_refused(produce):
    assert "not a Parquet file" in produce(CSV, "--format", "parquet").refusal()
    assert "Cannot read" in produce(written(parquet.write_table)[:-9], "--format", "parquet").refusal()
    assert (
        "row 1 of"
        in produce(written(parquet.write_table), "--format", "parquet", "--key-field", "x").refusal()
    )
