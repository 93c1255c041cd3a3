"""Robot files as people type them: the right settings, or one message with the key and the fix."""

import contextlib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.robot_file import dump_settings, load_settings, settings_from
from ferro_learn_ros.core.yaml_file import parse_yaml

ROBOT = """\
robot:
  drive: differential
  left_wheel_names: [left]
  right_wheel_names: [right]
  wheel_radius: 0.1
  wheel_separation: 0.4
"""
FULL = """\
/**:
  ros__parameters:
    robot:
      drive: skid_steer
      left_wheel_names: [lf_joint, lr_joint]
      right_wheel_names: [rf_joint, rr_joint]
      wheel_radius: 0.13
      wheel_separation: 0.52
      wheelbase: 0.40
      mass: 42.0
      max_torque: 14.0
      wheel_inertia: 0.03
      joint_velocity_unit: rad/s
    command:
      interface: effort
      topic: /effort_controller/commands
      joints: [lf_joint, lr_joint, rf_joint, rr_joint]
    topics: {joint_states: /joint_states, imu: /imu, pose: ""}
    control: {rate: 100.0}
    safety:
      max_speed: 2.0
      max_yaw_rate: 2.0
      fence: [-5.0, -5.0, 5.0, -5.0, 5.0, 5.0, -5.0, 5.0]
      min_friction: 0.15
    columns:
      time: time
      gyro: [wx, wy, wz]
      accel: [ax, ay, az]
      wheel_velocity: [velL, velR]
"""


def under(node, text=ROBOT, wrapper="ros__parameters"):
    return f"{node}:\n  {wrapper}:\n" + "".join(f"    {line}\n" for line in text.splitlines())


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **overrides):
        path = tmp_path / "robot.yaml"
        path.write_bytes(text.encode(encoding))
        return load_settings(path, overrides)

    return load


def test_a_full_file_loads_and_survives_being_dumped(load):
    loaded = load(FULL)
    assert loaded.robot.wheel_names == ("lf_joint", "lr_joint", "rf_joint", "rr_joint")
    assert loaded.safety.fence[:3] == (-5.0, -5.0, 5.0)
    assert load(dump_settings(loaded)) == loaded


def test_a_dumped_file_holds_only_what_ros_can_type(load):
    sections = yaml.safe_load(dump_settings(load(ROBOT)))["/**"]["ros__parameters"]
    values = [value for section in sections.values() for value in section.values()]
    assert None not in values
    assert [] not in values
    assert sections["adapt"]["enabled"] is True


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (under("/**"), "utf-8"),
        (under("/robot1/**", ROBOT + "use_sim_time: true\n"), "utf-8"),
        (under("/**") + under("amcl", "max_particles: 2000"), "utf-8"),
        (ROBOT, "utf-8-sig"),
        (ROBOT.replace("\n", "\r\n"), "utf-16"),
        (ROBOT + "# Größe\n", "cp1252"),
        (ROBOT.replace(": 0.1", ":\t1e-1\t# m"), "utf-8"),
        (ROBOT.replace("[left]", "[\u201cleft\u201d]"), "utf-8"),
        (ROBOT + "control:\n  # rate: 50\n", "utf-8"),
        (ROBOT + "control.rate: 100\n", "utf-8"),
    ],
)
def test_spellings_of_one_file_agree(load, text, encoding):
    assert load(text, encoding) == load(ROBOT)


@pytest.mark.parametrize("circles", ["[1,5,2, 5,0,5]", "[1,5,2,5,0,5]", "[1, 5, 2, 5, 0, 5]"])
def test_commas_that_cannot_be_decimal_marks_part_numbers(load, circles):
    assert load(ROBOT + f"safety: {{keep_out: {circles}}}").safety.keep_out == (1, 5, 2, 5, 0, 5)


def test_values_take_the_type_of_their_key(load):
    text = ROBOT.replace("[left]", "[no]").replace("[right]", "[010]")
    robot = load(text + "  mass: 100\n  wheel_inertia: 1e-5\n").robot
    assert (robot.mass, robot.wheel_inertia, robot.wheel_names) == (100.0, 1e-5, ("no", "010"))
    assert isinstance(robot.mass, float)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))
REFUSALS = {
    "misspelt": (ROBOT.replace("wheel_radius", "wheel_raduis"), "mean 'robot.wheel_radius'"),
    "misspelt section": (ROBOT + "saftey: {max_speed: 1}", "mean 'safety.max_speed'"),
    "wrong section": (ROBOT + "control: {max_speed: 1}", "mean 'safety.max_speed'"),
    "missing": (ROBOT.replace("  wheel_radius: 0.1\n", ""), "add robot.wheel_radius"),
    "node name": (under("ferro_lern"), "'ferro_lern'.*under '/\\*\\*:'"),
    "one node only": (under("/**") + under("contrl", "safety: {max_speed: 1}"), "'contrl'"),
    "wrapper": (under("/**", wrapper="ros_parameters"), "two underscores"),
    "outside wrapper": (under("/**") + "safety: {max_speed: 1}", "safety.max_speed' is not under"),
    "twice": (ROBOT + "  wheel_radius: 0.2\n", "line 7: 'wheel_radius' is given twice"),
    "twice, dotted": (ROBOT + "robot.wheel_radius: 0.2\n", "'robot.wheel_radius' is given twice"),
    "section twice": (ROBOT + "robot: {mass: 3}\n", "'robot' is given twice"),
    "tab": (ROBOT + "\tmass: 3\n", "line 7: is indented with a tab"),
    "decimal commas": (ROBOT + "safety: {keep_out: [1,5, 2,5, 0,5]}", r"\[1.5, 2.5, 0.5\]"),
    "unit": (ROBOT + "  mass: 42 kg\n", "robot.mass is '42 kg'.*no unit"),
    "boolean": (ROBOT + "  mass: true\n", "robot.mass is 'true'"),
    "nan": (ROBOT + "  mass: nan\n", "robot.mass is 'nan'"),
    "range": (ROBOT + "  mass: -3\n", "robot.mass is '-3'.*greater"),
    "no value": (ROBOT + "safety:\n  max_speed:\n", "safety.max_speed has no value"),
    "no list": (ROBOT.replace("[left]", "left"), "left_wheel_names is 'left'.*list"),
    "layout": (ROBOT.replace("[left]", "[right]"), "named twice"),
    "unclosed": (ROBOT.replace("[left]", "[left"), "line 3"),
    "empty": ("", "holds no settings"),
    "binary": ("\0\1\2", "not plain text"),
    "alias bomb": (BOMB, "aliases"),
    "own alias": ("a: &a [*a]", "nests too deeply"),
    "deep": ("a: " + "[" * 600, "nests too deeply"),
    "huge": (ROBOT + "#" * 300_000, "over 256 kB"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_bad_file_gets_one_line_that_names_the_cause(load, case):
    text, cause = REFUSALS[case]
    with pytest.raises(InputError, match=cause) as refusal:
        load(text)
    assert "robot.yaml" in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        load_settings(tmp_path / "absent.yaml")
    with pytest.raises(InputError, match="not a file"):
        load_settings(tmp_path)


def test_overrides_win_and_are_checked(load):
    assert load(ROBOT, **{"robot.wheel_radius": 0.2}).robot.wheel_radius == 0.2
    with pytest.raises(InputError, match=r"robot\.mass"):
        load(ROBOT, **{"robot.mass": True})


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.integers(0, len(ROBOT)), st.text("&*!<[]{}:,-?|>'\"\\%#\n\t .a1U", max_size=6))
def test_a_typo_gives_settings_or_a_refusal_and_nothing_else(position, typo):
    with contextlib.suppress(InputError):
        values = parse_yaml(ROBOT[:position] + typo + ROBOT[position:], "typo")
        if isinstance(values, dict):
            assert settings_from(values, "typo").robot.drive == "differential"
