"""What a log says about its sensors and about the robot file: statistics, units and findings."""
