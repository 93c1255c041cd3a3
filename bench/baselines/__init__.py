"""What our code is measured against: classic controllers, Kalman filters and MPC solvers."""
