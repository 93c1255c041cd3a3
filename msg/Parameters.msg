# The robot's physical parameters.

std_msgs/Header header
Parameter[] parameters
