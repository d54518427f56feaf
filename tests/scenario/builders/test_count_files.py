"""Reading turning-movement counts, and choosing a junction and a time from them."""

import csv
import datetime
import tempfile
from pathlib import Path

import openpyxl
import pytest
import xlwt
from hypothesis import given, settings
from hypothesis import strategies as st

from rightofway.errors import InputError
from rightofway.scenario.builders import Counts
from rightofway.scenario.builders.counts import sheets
from rightofway.scenario.builders.counts.cells import format_clock_time, parse_count, parse_time
from rightofway.scenario.builders.counts.reading import read_survey
from rightofway.scenario.builders.counts.window import choose_junctions, choose_window

VALID_CSV = "Time,NBL,SBT\n07:00,1,20\n07:15,0,30\n"
EXPECTED = {"NBL": [1, 0], "SBT": [20, 30]}


def select_counts(path, **option_values):
    """Return the selected counts by movement, and the report."""
    options = Counts(**option_values)
    survey = read_survey(path, options.sheet, options.encoding)
    report = list(survey.notes)
    window = choose_window(survey, choose_junctions(survey, options, report), options, report)
    counts = {
        movement_count.flow.movement
        + movement_count.flow.vehicle_class.replace("passenger", ""): movement_count.counts
        for movement_count in window.movement_counts
    }
    return counts, "\n".join([*report, f"every {window.interval_s} s"])


@pytest.fixture
def read_counts(tmp_path):
    def read_content(text, **option_values):
        (tmp_path / "c.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return select_counts(tmp_path / "c.csv", **option_values)

    return read_content


def create_csv(times):
    """Return CSV text with 100 vehicles at each of the space-separated `times`."""
    return "Time,NBT\n" + "".join(f"{time},100\n" for time in times.split())


def write_xls_workbook(path, **rows_by_sheet):
    book, time_style = xlwt.Workbook(), xlwt.easyxf(num_format_str="hh:mm")
    for name, rows in rows_by_sheet.items():
        sheet = book.add_sheet(name)
        for row, values in enumerate(rows):
            for column, value in enumerate(values):
                is_time = isinstance(value, datetime.time | datetime.date)
                sheet.write(row, column, value, *([time_style] if is_time else []))
    book.save(path)
    return path


def write_workbook(path, **rows_by_sheet):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in rows_by_sheet.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "text",
    [
        VALID_CSV,
        "\ufeffsep=;\r\nSite 4, May\r\n\r\n time ; nbl ;sbt\r\n7.00;1,0;20\r\n;;\r\n7.15;;30\r\n",
        "Time\tNB Left\tSouthbound Thru\n7:00-7:15 AM\t1\t2E+01\n7:15 - 7:30 am\t-\t30\n",
        "Time,NBL,SBT,Total\n,veh,veh,\n07:00,1,20,21\n07:15,0,30,30\nTotal,1,50,51\nRain\n",
        ",Oak St Northbound,,From North\nStart Time,Left,Peds,Thru\n7:00,1,4,20\n7:15,0,4,30\n",
        "Time ending,NBL,SBT\n07:15,1,20\n07:30,0,30\n",
        "Site,Date,Time,NBL,SBT\nPeak Rd,45356,700,1,20\n,,715,0,30\nTotal,,700,1,20\n",
        "Turning Movement Count,\n15 Minute Counts,\nDATE,TIME,INTID,NBL,SBT,EBR\n"
        '3/5/2024,="0700",6,1,20,*,\n3/5/2024,="0715",6,0,30,*,\n',
        "_id,location_name,start_time,end_time,s_appr_cars_l,n_appr_cars_t\n"
        "1,A / B,2024-03-05T07:00:00,2024-03-05T07:15:00,1,20\n"
        "2,A / B,2024-03-05T07:15:00,2024-03-05T07:30:00,0,30\n",
    ],
)
def test_every_layout_gives_the_same_counts(read_counts, text):
    counts, report = read_counts(text)
    assert counts == EXPECTED
    assert "07:00 to 07:30" in report
    assert "every 900 s" in report


@pytest.mark.parametrize(
    "header",
    [
        "Time,NBL (veh/h),SBT (veh/h)",
        "Time,NBL [veh/hr],SBT vehicles per hour",
        "Time,nbl_vph,sbt_veh_h",
        "Time,NBL,SBT\n,veh/h,(veh/h)",
        ",Northbound (veh/h),Southbound (veh/h)\nTime,Left,Thru",
    ],
)
def test_hourly_rates_are_converted_to_counts(read_counts, header):
    counts, report = read_counts(f"{header}\n7:00,10,400\n7:15,10,400\n7:30,10,*\n7:45,10,400\n")
    assert counts == {"NBL": [3, 2, 3, 2], "SBT": [100] * 4}
    assert "to 15-minute counts" in report


@pytest.mark.parametrize(
    "text",
    [
        "Time,NBT (veh/15min)\n7:00,100\n7:15,100\n",
        "Peak: 1200 veh/h\nTime,NBT,Total (veh/h)\n7:00,100,400\n7:15,100,400\nPeak veh/h,400\n",
        "Flows in veh/h\nTime,NBT\n7:00-8:00,100\n",
    ],
)
def test_counts_per_interval_are_not_converted(read_counts, text):
    assert set(read_counts(text)[0]["NBT"]) == {100}


@pytest.mark.parametrize(
    ("times", "expected_span"),
    [
        ("07:00:00 07:14:59 07:30:01 07:45:00", "07:00 to 08:00"),
        ("4:00PM 4:15 4:30 4:45", "16:00 to 17:00"),
        ("4:30 4:45 5PM 5:15", "16:30 to 17:30"),
        ("11:30AM 11:45 12:00 12:15", "11:30 to 12:30"),
        ("12:00AM 12:15 12:30 12:45", "00:00 to 01:00"),
        ("12:30 12:45 1:00PM 1:15", "12:30 to 13:30"),
        ("4:00PM-4:15 4:15-4:30 4:30-4:45 4:45-5:00PM", "16:00 to 17:00"),
        ("30 45 100 115", "00:30 to 01:30"),
        ("23:00 23:15 23:30 23:45 0:00", "23:00 to 24:00"),
        ("7:00 7:15 7:45 8:00 8:15 8:30 16:05 16:20", "07:45 to 08:45"),
    ],
)
def test_irregularly_written_times_give_the_same_intervals(read_counts, times, expected_span):
    counts, report = read_counts(create_csv(times))
    assert counts == {"NBT": [100] * 4}
    assert expected_span in report
    assert "every 900 s" in report


@pytest.mark.parametrize(
    ("name", "write"), [("c.xlsx", write_workbook), ("c.xls", write_xls_workbook)]
)
def test_gridsmart_workbook_is_read(tmp_path, name, write):
    rows = [
        ["", "", "Turning Movement Counts"],
        ["Intersection", "", "0001) Oak Ave & Main St"],
        ["Date", "", "3/5/2024"],
        ["", "Through", "", "Left", "Total"],
        ["Northbound", None, "", 1, 1],
        ["Southbound", 50, "", None, 50],
        ["Total", 50, "", 1, 51],
        ["", "Northbound", "", "Southbound", "", "Unassigned"],
        ["", "L", "", "T", "", "T"],
        ["07:00", 1, None, 20, None, 99],
        ["07:15", None, None, 30, None, 99],
        ["Total", 1, None, 50, None, 198],
    ]
    counts, report = select_counts(write(tmp_path / name, Counts=rows, Diagram=rows[:3]))
    assert counts == EXPECTED
    for remark in ("Oak Ave & Main St", "07:30 on 03/05/2024", "columns 'Unassigned T'"):
        assert remark in report


@pytest.mark.parametrize("index", range(4))
def test_one_mistyped_time_never_changes_the_interval_length(read_counts, index):
    for mistyped_min in range(5 * 60, 10 * 60):
        minutes = [420, 435, 450, 465]
        minutes[index] = mistyped_min
        try:
            report = read_counts(create_csv(" ".join(map(format_clock_time, minutes))))[1]
        except InputError as error:
            assert ", row " in str(error)
        else:
            assert "every 900 s" in report


def test_xls_cell_types_are_converted(tmp_path):
    rows = [
        ["INTID", "Date", "Time", "NBL", "SBT"],
        [6, datetime.date(2024, 3, 5), datetime.time(7), 1, 20],
        [6, datetime.date(2024, 3, 5), 715, 0, 30],
    ]
    path = write_xls_workbook(tmp_path / "c.xls", Counts=rows)
    assert select_counts(path, junction=("6",), date="2024-03-05")[0] == EXPECTED
    path.write_bytes(path.read_bytes()[:700])
    with pytest.raises(InputError, match=r"c\.xls: not a readable workbook"):
        select_counts(path)


def test_unused_data_is_reported(read_counts):
    counts, report = read_counts(
        "Time,n_appr_cars_t,n_appr_truck_t,n_appr_peds,EBT,WBT\n"
        "7:00,5,1,9,*,10\n7:15,5,0,9,*,*\n7:30,5,0,9,*,20\nTotal,15,1,27,0,30\n"
    )
    assert counts == {"SBT": [5, 5, 5], "SBTtruck": [1, 0, 0], "WBT": [10, 15, 20]}
    for remark in ("columns 'n_appr_peds'", "rows 5", "mean: 'WBT'", "no traffic: 'EBT'"):
        assert remark in report


def test_default_is_the_peak_hour_of_the_busiest_junction(read_counts):
    flows = {"Oak": [9, 1, 1, 1], "Gunbarrel": [1] * 4, "NB Ramp": [2, 5, 6, 3]}
    text = "Intersection,Time,EBT\n" + "".join(
        f"{name},{7 + index // 2}:{index % 2 * 3}0,{count}\n"
        for name in flows
        for index, count in enumerate(flows[name])
    )
    counts, report = read_counts(text)
    assert counts == {"EBT": [5, 6]}
    assert "peak hour, 07:30 to 08:30" in report
    assert "Not used: the junctions 'Oak', 'Gunbarrel'" in report
    assert read_counts(text, junction=("oak",))[0] == {"EBT": [9, 1]}
    assert read_counts(text, junction=("NB",), begin="8")[0] == {"EBT": [6, 3]}
    assert read_counts(text, begin="7:00", end="8:30 AM")[0] == {"EBT": [2, 5, 6]}


def test_dates_are_not_merged(read_counts):
    text = "Date,Time,EBT\n1/2/2024,7:00,1\n1/2/2024,8:00,2\n2/1/2024,7:00,5\n2/1/2024,8:00,3\n"
    assert read_counts(text)[0] == {"EBT": [5]}
    assert read_counts(text, date="01/02/2024")[0] == {"EBT": [2]}


def test_rows_with_no_time_are_hourly(read_counts):
    counts, report = read_counts("NBL,SBT\n100,200\n")
    assert counts == {"NBL": [100], "SBT": [200]}
    assert "read as one hour" in report


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (VALID_CSV.replace("30", "-3"), {}, "row 3: SBT is '-3': a count cannot be negative"),
        (VALID_CSV.replace("30", "1.250"), {}, "row 3: .*thousands or a fraction"),
        (VALID_CSV.replace("30", "2.5"), {}, "row 3: .*whole number"),
        (VALID_CSV.replace("30", "1,250"), {}, "row 3: it has more cells than the header"),
        (VALID_CSV.replace("07:15", "soon"), {}, "row 3: the time is 'soon'"),
        (VALID_CSV.replace("07:15", ""), {}, "row 3: the time is ''"),
        (VALID_CSV.replace("07:15", "7:00"), {}, "row 3: .*at 07:00 again, after row 2"),
        (VALID_CSV.replace("SBT", "nb left"), {}, "row 1: two columns count NBL"),
        (VALID_CSV + "Time,SBT,NBL\n07:30,9,1\n", {}, "row 4: a second header"),
        ("Time,NBL\n12:45,1\n1:00,1\n", {}, "row 3: .*AM and PM"),
        ("Time,NBL\n7,1\n8,1\n", {}, "row 2: .*hours or minutes"),
        (create_csv("6:45 7 7:15"), {}, "row 3: the time '7' could be hours or minutes"),
        (create_csv("7 715 730 745"), {}, "row 2: .*within an hour of 00:07"),
        (create_csv("7:00 7:15 17:30 7:45 8:00"), {}, "row 4: .*within an hour of 17:30"),
        (create_csv("7:00 7:14 7:30 7:45 8:00"), {}, "row 3: 07:14 is 14 minutes after 07:00"),
        (create_csv("7:00 7:15 7:20 7:45"), {}, "row 4: 07:20 is 5 minutes after 07:15"),
        (create_csv("7.00 7.50"), {}, "row 3: .*no regular step that divides an hour"),
        (create_csv("6:00 7:00 8:00 8:15 9:00 10:00"), {}, "row 5: .*last 60 minutes"),
        (create_csv("7:15 7:30 7:45 8:00 9:00 10:00"), {}, "row 7: .*intervals last 15 minutes"),
        (create_csv("7:00-7:15 7:15-7:45 7:45-8:00"), {}, "row 3: .*lasts 30 minutes"),
        (create_csv("7:00-8:00 7:15-8:15"), {}, "row 3: .*overlap"),
        (create_csv("7:00AM 7:15AM 4:00 4:15"), {}, "row 4: 04:00 has no AM or PM"),
        ("Flows in veh/h\n" + VALID_CSV, {}, "row 1: it mentions 'veh/h'"),
        (VALID_CSV + "All values are hourly rates\n", {}, "row 4: it mentions 'hourly rates'"),
        ("Time,NBL,Unit\n7:00,4,vph\n7:15,4,vph\n", {}, "row 2: it mentions 'vph'"),
        (VALID_CSV.replace("NBL", "NBL (vph)"), {}, "row 1: .*every movement's heading"),
        ("NBL (vph),SBT (veh/day)\n1,1\n", {}, "row 1: the units 'vph', 'veh/day' differ"),
        ("Time,NBL\n7:00,0\n", {}, "0 vehicles"),
        ("Time,NBL\n", {}, "no counts"),
        ("", {}, "header"),
        ("Caf\xe9,NBL\n".encode("cp1252"), {}, "--encoding"),
        (VALID_CSV, {"junction": ("Elm",)}, "no junction matches 'Elm'"),
        (VALID_CSV, {"begin": "7:00"}, "starts at 07:30 is missing"),
        (VALID_CSV, {"begin": "7:00", "end": "7:20"}, "15-minute intervals"),
        (VALID_CSV, {"date": "2024-01-01"}, "no counts .* on '2024-01-01'"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(read_counts, text, options, message):
    with pytest.raises(InputError, match=rf"c\.csv.*{message}"):
        read_counts(text, **options)


def test_another_encoding_is_read_on_request(read_counts):
    assert read_counts(VALID_CSV.encode("utf-16"), encoding="utf-16")[0] == EXPECTED


def test_file_over_the_size_limit_is_rejected(tmp_path):
    with (tmp_path / "c.csv").open("wb") as stream:
        stream.truncate(sheets.MAX_MB * 10**6 + 1)
    with pytest.raises(InputError, match="limit of 200 MB"):
        select_counts(tmp_path / "c.csv")


def test_workbook_gives_the_same_counts(tmp_path):
    drifted = datetime.time(7, 14, 59, 990_000)
    rows = [
        ["Oak St"],
        [],
        ["Time", "NBL", "SBT"],
        [datetime.time(7), 1.0, 20],
        [drifted, None, 30],
    ]
    path = write_workbook(
        tmp_path / "c.xlsx", Notes=[["Dry"]], Cars=[*rows, ["Total", "=SUM(B4:B5)"]]
    )
    counts, report = select_counts(path)
    assert counts == EXPECTED
    assert "sheets 'Notes'" in report
    write_workbook(path, Cars=rows, Lorries=[["NBL", "SBT"], [1, "=2+3"]])
    assert select_counts(path, sheet="cars")[0] == EXPECTED
    with pytest.raises(InputError, match=r"'Cars', 'Lorries'.*--sheet"):
        select_counts(path)
    with pytest.raises(InputError, match=r"row 2: SBT is '=2\+3'"):
        select_counts(path, sheet="Lorries")
    path.write_text(VALID_CSV)
    with pytest.raises(InputError, match="not a readable workbook"):
        select_counts(path)


@given(
    st.times(),
    st.sampled_from(
        [
            "%H:%M",
            "%H%M",
            "%I:%M %p",
            "%I.%M%p",
            '="%H%M"',
            "%Hh%M",
            "5/3/24 %H:%M:00",
            "2024-03-05T%H:%M:00-05:00",
        ]
    ),
)
def test_times_are_parsed_in_every_format(time, text_format):
    assert parse_time(time.strftime(text_format))[1:3] == (60 * time.hour + time.minute, None)


@given(st.integers(0, 100_000), st.sampled_from(["{}", "{:,}", "{:.1f}", '="{}"']))
def test_counts_are_parsed_in_every_format(count, text_format):
    assert parse_count(text_format.format(count), ",") == count


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(1, 999), st.integers(1, 999)), min_size=4, max_size=12),
    st.sampled_from(",;\t|"),
    st.permutations(range(3)),
    st.randoms(),
)
def test_peak_hour_is_independent_of_row_and_column_order(counts, separator, order, rng):
    rows = [[f"{15 + index // 4}:{index % 4 * 15:02}", *pair] for index, pair in enumerate(counts)]
    rng.shuffle(rows)
    with tempfile.TemporaryDirectory() as directory:
        with (path := Path(directory, "c.csv")).open("w", newline="") as stream:
            table = ([row[index] for index in order] for row in [["Time", "NBL", "SBT"], *rows])
            csv.writer(stream, delimiter=separator).writerows(table)
        selected = select_counts(path)[0]
    peak = max(sum(map(sum, counts[index : index + 4])) for index in range(len(counts) - 3))
    assert sum(selected["NBL"] + selected["SBT"]) == peak


@settings(max_examples=200)
@given(
    st.integers(0, len(VALID_CSV)),
    st.integers(0, 6),
    st.text(',;"\n\r:-*.0127ape²\x00\x1b', max_size=8),
)
def test_corrupt_file_loads_or_raises_a_printable_error(offset, deleted_count, inserted):
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "c.csv")).write_bytes(
            (VALID_CSV[:offset] + inserted + VALID_CSV[offset + deleted_count :]).encode()
        )
        try:
            assert "\x1b" not in select_counts(path)[1]
        except InputError as error:
            assert str(error).isprintable()
