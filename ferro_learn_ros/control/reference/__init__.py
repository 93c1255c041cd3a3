"""What the robot is asked to do, and the governor that decides how soon."""
