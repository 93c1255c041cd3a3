"""What is watched while the robot drives: its file, its control, its pose and its timing."""
