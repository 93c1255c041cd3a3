"""The least that a robot file must say. The stored monitor state was written for it."""

ROBOT = {
    "robot.drive": "differential",
    "robot.left_wheel_names": ["left"],
    "robot.right_wheel_names": ["right"],
    "robot.wheel_radius": 0.1,
    "robot.wheel_separation": 0.4,
}
