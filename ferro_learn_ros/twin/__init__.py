"""A closed-loop simulation of one fitted robot, on the routes and with the sensors of its logs."""
