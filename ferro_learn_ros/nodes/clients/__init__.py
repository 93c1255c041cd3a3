"""Command-line tools that join a running robot's ROS graph."""
