# How the robot meets the ground. Sent on every tick.

string GRIP=grip
string SLIP=slip
string STUCK=stuck
string CONTACT=contact
string AIRBORNE=airborne
string UNKNOWN=unknown

std_msgs/Header header  # frame_id is the robot's frame
string regime

# One entry a wheel: left, then right, front to rear.
string[] wheel_names
bool[] slipping
float64[] slip    # m/s of tread over the ground, beyond what turning scrubs
float64[] torque  # N m, measured or else commanded; NaN when neither is known

float64[2] contact  # Unexplained acceleration (x, y) during a contact, m/s^2; else zeros
