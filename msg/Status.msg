# Who is in control, and how well the loop runs. Sent at 10 Hz, and on every change of mode.

string SHADOW=shadow
string ACTIVE=active
string DEGRADED=degraded
string STOPPED=stopped

std_msgs/Header header
string mode
string reason  # Why the loop is in this mode
string model   # The version in the model store that is running; else empty

bool compiled         # False when there is no C compiler, and the solver is interpreted
float64 rate          # Hz that the loop aims for
float64[] tick_times  # s of CPU time in each tick since the last status
uint64 ticks
uint64 late_ticks     # Ticks that began over half a period late
uint64 dropped        # Input messages dropped as invalid

# How far the last one-second prediction ended from the robot; NaN before the first.
float64 position_error  # m
float64 heading_error   # rad

bool armed    # Whether it may drive. It may still be waiting for a reference, a pose or a lock
bool arrived  # Whether it rests at the end of its path, goal or skill
