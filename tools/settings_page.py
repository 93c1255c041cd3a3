"""docs/settings.md, from the settings' declarations."""

from __future__ import annotations

import json
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from ferro_learn_ros.core.robot_file import SECTIONS

_INTRODUCTION = """\
# Parameters: the robot file

The nodes, the command line and Python share one ROS parameter file, the *robot file*.
[`ferro-learn init`](robot_setup.md#1-write-the-robot-file) writes it for you, and
[Tuning](tuning.md) says what to change. This is the smallest valid one:

```yaml
/**:
  ros__parameters:
    robot:
      drive: differential
      left_wheel_names: [wheel_left_joint]
      right_wheel_names: [wheel_right_joint]
      wheel_radius: 0.033
      wheel_separation: 0.160
```

- The first two lines are optional outside ROS. Every node needs the same settings, so they go
  under `/**`; under one node's name they are refused. Other nodes' parameters may share the file.
- `preset: NAME`, beside `robot`, fills in [a known robot](robot_setup.md#presets). The file's own
  lines override it.
- Units are SI. `100` and `1e-5` are both numbers. Write decimal points: a list such as
  `[1,5, 2,5]` is ambiguous, and is refused.
- An unknown key, a key given twice and a value out of range are refused, with the fix.
- A *live* setting can be changed with `ros2 param set` while the robot drives.
"""
_LIMITS = {"gt": "above {:.10g}", "ge": "{:.10g}", "le": "to {:.10g}"}


def settings_page() -> str:
    """Return the page, as Markdown."""
    lines = [_INTRODUCTION]
    for section, model in SECTIONS.items():
        lines += [f"## `{section}`", "", model.__doc__.strip(), ""]
        lines += ["| Key | Default | Values | Live | Meaning |", "|---|---|---|---|---|"]
        for name, field in model.model_fields.items():
            live = "yes" if field.json_schema_extra["live"] else ""
            cells = (f"`{name}`", _default(field), _values(field), live, field.description)
            lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return "unset" if field.default is None else f"`{json.dumps(field.default)}`"


def _values(field: FieldInfo) -> str:
    if get_origin(field.annotation) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(field.annotation))
    if get_origin(field.annotation) is tuple:
        return "list"
    return " ".join(
        form.format(getattr(limit, name))
        for name, form in _LIMITS.items()
        for limit in field.metadata
        if hasattr(limit, name)
    )
