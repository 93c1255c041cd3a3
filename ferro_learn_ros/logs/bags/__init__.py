"""ROS bags, read from the front and without ROS."""
