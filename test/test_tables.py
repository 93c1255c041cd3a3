"""CSV and HDF5 logs, as programs and spreadsheets save them."""

import contextlib
import math

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.messages import Imu, Joints
from ferro_learn_ros.core.robot_file import settings_from
from ferro_learn_ros.logs import open_log
from ferro_learn_ros.logs.tables.cells import number
from ferro_learn_ros.logs.tables.csv_table import CsvTable

CLEAN = "time,velL,velR\n0.0,1.25,-2.5\n0.25,1.125,3e-2\n0.5,1000.5,0\n"
VALUES = [[0.0, 1.25, -2.5], [0.25, 1.125, 0.03], [0.5, 1000.5, 0.0]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
IMU = {"gyro": ["wx", "wy", "wz"], "accel": ["ax", "ay", "az"]}


def robot(**columns):
    values = {
        "robot.drive": "skid_steer",
        "robot.left_wheel_names": ["lf", "lr"],
        "robot.right_wheel_names": ["rf", "rr"],
        "robot.wheel_radius": 0.165,
        "robot.wheel_separation": 0.57,
        "robot.wheelbase": 0.5,
        "columns.wheel_velocity": ["velL", "velR"],
    }
    return settings_from(values | {f"columns.{key}": v for key, v in columns.items()}, "test")


@pytest.fixture
def save(tmp_path):
    def save(text, name="log.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


def read(path):
    return CsvTable(path).read(["time", "velL", "velR"])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        ("sep=;\nPrüfstand 3;;\n;;\n" + EUROPEAN.replace("1000,5", "1.000,5"), "cp1252"),
        ("Run of the time trial\nTime,12:00\n\n" + CLEAN + ",,\nTotal,1,2\n3 rows\n", "utf-8"),
        (CLEAN.replace("time,velL,velR", " Time (s) ,Vel L [rad/s],VELR,"), "utf-8"),
        (CLEAN.replace("velR\n", "velR\ns,rad/s,rad/s\n# start\n"), "utf-8"),
        (CLEAN.replace("velR\n", "velR\n-,-,-\n"), "utf-8"),
        ("# " + CLEAN.replace(",", "  "), "utf-8"),
        (CLEAN.replace("1000.5", '"1,000.5"').replace("-2.5", "\u22122.5"), "utf-8"),
        (CLEAN.replace("\n0.5", "\ntime,velL,velR\n0.5") + "\0" * 50, "utf-8"),
    ],
)
def test_spreadsheet_spellings_give_the_clean_values(save, text, encoding):
    assert read(save(text, encoding=encoding)).tolist() == VALUES


@pytest.mark.parametrize(
    "form", ["2024-03-25T10:00:{}Z", "25/03/2024 10:00:{}", "3/25/2024 10:00:{}", "10:00:{}"]
)
def test_dates_become_seconds(save, form):
    rows = "".join(f"{form.format(seconds)},1,2\n" for seconds in ("01.000", "01.250"))
    times = read(save("time,velL,velR\n" + rows))[:, 0]
    assert (times % 86400).tolist() == [36001.0, 36001.25]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time;velL;velR\n0;1,234;2\n", "line 2, column 'velL'.*decimal or a thousands"),
        ("time,velL,velR\n01/02/2024 10:00:00.1,1,2\n", "day/month or month/day"),
        (CLEAN.replace("1.125", "about 1"), "line 3, column 'velL': 'about 1' is not a number"),
        (CLEAN.replace(".", ","), "line 2.*decimal commas"),
        (CLEAN.replace(",3e-2", ""), "line 3: does not have the header's 3 cells"),
        (CLEAN.replace("time", "clock"), r"no time column 'time'.*clock, velL"),
        (CLEAN.replace("velR", "right"), "no column 'velR'.*right, time, velL"),
        (CLEAN.replace("velR", "velR,velR"), "several columns are named 'velR'"),
        ("time,velL,velR\n0,1,2\n1,1,2\n2,1,2\n", "steps of 1.*fractions"),
        ("time,velL,velR\n" + "".join(f"12:00:0{i // 9},{i},2\n" for i in range(45)), "9 rows"),
        ("time,velL,velR\n0.2,1,2\n0.1,1,2\n0,1,2\n", "runs backwards"),
        ("time,velL,velR\n", "no wheel readings"),
        ("PK\3\4\0\0", "not a bag, CSV or HDF5"),
        ("", "is empty"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(save, text, cause):
    with pytest.raises(InputError, match=cause):
        open_log(save(text), robot())


def test_a_cut_line_and_a_row_without_a_time_are_reported(save):
    log = open_log(save(CLEAN + ",1,2\n0.75,1."), robot())
    assert [message.time for _, message in log] == [0.0, 0.25, 0.5]
    assert [finding.code for finding in log.findings] == ["log_truncated", "messages_dropped"]


EXPECTED = [
    Joints(0.0, ["lf", "lr", "rf", "rr"], velocity=[1.0, 1.0, 2.0, 2.0]),
    Imu(0.1, [0.0, 0.0, 0.5], [0.0, 0.0, 9.8]),
    Joints(0.2, ["lf", "lr", "rf", "rr"], velocity=[3.0, 3.0, 4.0, 4.0]),
]


def test_a_folder_and_a_sparse_table_give_each_sensor_at_its_own_rate(save, tmp_path):
    save("time,velL,velR\n0,1,2\n0.2,3,4\n", "wheels.csv")
    save("time,wx,wy,wz,ax,ay,az\n0.1,0,0,.5,0,0,9.8\n", "imu.csv")
    save("terrain,operator\nsnow,none\n", "notes.csv")
    assert [message for _, message in open_log(tmp_path, robot(**IMU))] == EXPECTED
    sparse = save(
        "time,velL,velR,wx,wy,wz,ax,ay,az\n0,1,2,,,,,,\n.1,,,0,0,.5,0,0,9.8\n.2,3,4,,,,,,"
    )
    assert [message for _, message in open_log(sparse, robot(**IMU))] == EXPECTED
    with pytest.raises(InputError, match="log, wheels each have"):
        open_log(tmp_path, robot())
    assert open_log(tmp_path, robot(wheel_velocity=["wheels/velL", "velR"])).counts[Joints] == 2


def test_hdf5_groups_matrices_and_compound_rows(tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        fields = [("time", "f8"), ("velL", "f4"), ("velR", "i2")]
        file["wheels"] = np.array([(0.0, 1, 2), (0.2, 3, 4)], dtype=fields)
        file["time"], file["imu/gyro"], file["accel"] = [0.1], [[0, 0, 0.5]], [[0, 0, 9.8]]
        file["camera"], file["name"], file["short"] = np.zeros((1, 8, 8)), "run", [1, 2]
    gyro, accel = ([f"{name}[{i}]" for i in range(3)] for name in ("imu/gyro", "accel"))
    log = open_log(tmp_path / "log.h5", robot(gyro=gyro, accel=accel))
    assert [message for _, message in log] == EXPECTED
    with pytest.raises(InputError, match="short has 2, time has 1"):
        open_log(tmp_path / "log.h5", robot(wheel_velocity=["short", "short"]))
    (tmp_path / "cut.h5").write_bytes((tmp_path / "log.h5").read_bytes()[:2000])
    with pytest.raises(InputError, match=r"cut\.h5: cannot be read"):
        open_log(tmp_path / "cut.h5", robot())


def test_columns_must_be_named_in_full(save):
    with pytest.raises(InputError, match=r"set columns\.wheel_velocity.*velL, velR"):
        open_log(save(CLEAN), robot(wheel_velocity=[]))
    with pytest.raises(InputError, match=r"columns\.accel needs 3 names, not 1"):
        open_log(save(CLEAN), robot(gyro=IMU["gyro"], accel=["ax"]))


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.floats(-1e9, 1e9), st.sampled_from(["{!r}", "{:,.3f}", "{:.0f}", "{:e}"]))
def test_any_number_reads_alike_under_either_decimal_mark(value, form):
    text = form.format(value)
    swapped = text.translate(str.maketrans(".,", ",."))
    assert number(text, ".") == number(swapped, ",") == float(text.replace(",", ""))


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.integers(0, len(CLEAN)), st.text(',;"\n\r\0 #:-/.e9a', max_size=5))
def test_a_typo_gives_a_log_or_a_refusal_and_nothing_else(tmp_path_factory, position, typo):
    path = tmp_path_factory.getbasetemp() / "typo.csv"
    path.write_text(CLEAN[:position] + typo + CLEAN[position:])
    with contextlib.suppress(InputError):
        assert math.isfinite(open_log(path, robot()).duration)


def test_a_real_husky_folder_matches_numpy(data):
    folder = data / "borealtc" / "snow" / "04"
    log = open_log(folder, robot(**IMU))
    imu = [[m.time, *m.gyro, *m.accel] for _, m in log if isinstance(m, Imu)]
    assert imu == np.loadtxt(folder / "imu.csv", delimiter=",", skiprows=1).tolist()


def test_an_empty_file_is_refused_with_one_message(save, caplog):
    with pytest.raises(InputError, match="is empty"):
        read(save(""))
    assert caplog.records == []
