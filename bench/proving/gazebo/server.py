"""Steps one Gazebo world when told to. It runs under Gazebo's own Python, without our packages.

Each request is a row of doubles on standard input: how many steps to take, whether the wheels'
values are speeds or torques, those values, and the steering angles. Each answer is the state after.
"""

import os
import socket
import struct
import sys

STEERING_RATE = 12.0  # 1/s at which a steering joint closes on its angle


def serve(world_file: str, link_name: str, wheel_names: str, steering_names: str) -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Gazebo multicasts, so it runs only in a network namespace with nothing but lo.")
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # Gazebo prints to standard output.
    import gz.math  # noqa: F401 - the types that gz.sim returns
    from gz.sim import Joint, Link, Model, TestFixture, World, world_entity

    names = wheel_names.split(), steering_names.split()
    request = struct.Struct(f"{2 + len(names[0]) + len(names[1])}d")
    link, wheels, steering = None, [], []
    left, by_speed, values = 1, True, [0.0] * (len(names[0]) + len(names[1]))

    def state(ecm) -> list[float]:
        pose = link.world_pose(ecm)
        position, turn = pose.pos(), pose.rot()
        vectors = position, link.world_linear_velocity(ecm), link.world_angular_velocity(ecm)
        return [
            *(each for v in vectors for each in (v.x(), v.y(), v.z())),
            *(turn.w(), turn.x(), turn.y(), turn.z()),
            *(wheel.position(ecm)[0] for wheel in wheels),
            *(wheel.velocity(ecm)[0] for wheel in wheels),
        ]

    def before_step(_info, ecm) -> None:
        nonlocal link, left, by_speed, values
        if link is None:
            model = Model(World(world_entity(ecm)).model_by_name(ecm, "robot"))
            link = Link(model.link_by_name(ecm, link_name))
            link.enable_velocity_checks(ecm, True)
            for joints, wanted in zip((wheels, steering), names, strict=True):
                joints += [Joint(model.joint_by_name(ecm, name)) for name in wanted]
            for joint in wheels + steering:
                joint.enable_position_check(ecm, True)
                joint.enable_velocity_check(ecm, True)
        if not left:
            now = state(ecm)
            answers.write(struct.pack(f"{len(now)}d", *now))
            if not (asked := sys.stdin.buffer.read(request.size)):
                os._exit(0)
            left, by_speed, *values = request.unpack(asked)
        left -= 1
        for wheel, value in zip(wheels, values, strict=False):
            (wheel.set_velocity if by_speed else wheel.set_force)(ecm, [value])
        for joint, angle in zip(steering, values[len(wheels) :], strict=True):
            joint.set_velocity(ecm, [STEERING_RATE * (angle - (joint.position(ecm) or [0.0])[0])])

    fixture = TestFixture(world_file)
    fixture.on_pre_update(before_step)
    fixture.finalize()
    fixture.server().run(True, 0, False)


if __name__ == "__main__":
    serve(*sys.argv[1:])
