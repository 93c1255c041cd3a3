"""Every tuned value of calibration. Priors are with their parameters, in `templates`."""

# Identification

IDENTIFIED_SHARE = 0.3
"""A parameter is identified when its standard deviation is below this share of its prior's."""
TAIL = 4.0
"""Degrees of freedom of the Student-t loss. Heavy tails, because real logs have outliers."""
BLOCKS = (16, 4)
"""Into how many blocks a log is cut, to see how an estimate varies between them."""

# Segments

SEGMENT_TIME = 0.1
"""s. Long enough that speed changes stand above the noise, short enough to follow ice."""
CORRELATED_SEGMENTS = 3.0
"""Model errors persist, so this many segments count as one independent measurement."""
HOLD_OFF = 0.5
"""s after a disturbance, while the filter settles and nothing is learned."""
LONGEST_GAP = 0.35
"""s between readings, beyond which nothing is known about the time between."""
RELINEARISE = 0.1
"""Share of a prior's standard deviation. A smaller move needs no new linearisation."""
REFIT_INFORMATION, REFIT_MISFIT, REFIT_SEGMENTS = 0.5, 8.0, 10
"""The window is refitted once new segments have added this share to what is known, or missed by
this much more χ² than noise does, or are this many. Smaller parts of each add up."""

# Jumps

JUMP_EVIDENCE = 24.0
"""The fall in χ² that a jump must bring. The loss is robust, so one outlier cannot."""
LEAST_JUMP = 0.15
"""Share of a typical jump. A smaller change is drift, which the fading prior follows."""
ALTERNATIVE_JUMP = 0.7
"""Another jump with this share of the best one's evidence may be the true one."""

# Dynamics

LEAST_ACCELERATION = 0.15
"""m/s². Below this, feedback's response to noise is as large as the signal, and biases the mass."""
LEAST_YAW_ACCELERATION = 0.4
"""The same in rad/s², as a gyro's noise does not depend on the robot's size."""
LEAST_SPEED, LEAST_WIDTHS = 0.1, 0.25
"""m/s of tread, or a small robot's widths a second.
Static friction may hold any force in a segment that never gets faster."""
MOMENTUM_NOISE = (0.002, 0.3, 0.001)
"""m/s in a segment's change of speed: a constant, and shares of the speed's and the IMU's noise."""
TYRE_ERROR = (1.2, 4.0)
"""How uncertain a sliding tyre's force is, for each unit of friction; and more, if it scrubs."""
HOPPING = 0.18
"""m/s² of bouncing that double that. A wheel that hops slides when it bears least."""
WIDEST = {"mass": 0.12, "yaw_inertia": 0.18, "mass_x": 0.08, "wheel_separation": 0.06}
"""The largest identified standard deviation, as a share of the value. These priors follow the robot
file, and a third of them says little if that is far off. A caster's drag mimics a small mass_x."""
FRICTION_HEADROOM = 1.3
"""Tyres that have delivered more than their estimate are taken to have this multiple of that."""

# A base that takes velocity

RESPONSE_TIME, RAMP_TIME = 0.6, 1.5
"""s over which the twist is predicted; and before that, over which a limited setpoint is."""
RESPONSE_NOISE = (0.003, 0.005, 0.02)
"""m/s in such a prediction: a constant, and shares of the speed and of the command's change."""
LEAST_MOTION = 0.07
"""Robot widths a second of tread, or of change in it, that stand above the noise."""
GRIP_DEMAND = 0.5
"""Share of the friction below which slipping wheels are no sign that the ground holds back."""
SPLIT_ACCURACY = 0.15
"""Share of their sum by which the lag and the delay may each err."""
LIMIT_TIME = 0.2
"""s for which an acceleration limit must bind. Wheel loops pass their peak sooner."""
LIMIT_TOLERANCE = 0.3
"""The share by which an acceleration may differ from a limit that causes it."""
LIMIT_BACKLOG = 0.05
"""s by which catching up must take longer than the lag. Its own error is about half of this."""
LIMIT_REFUTED = 2.5
"""A base that accelerates at this multiple of a limit lacks it. Scrub that lets go can give two."""

# The sensor model

WINDOW, STRIDE = 2.0, 0.1
"""s over which sensors are compared, and between the starts of two such windows."""
ACTIVITY_LEVELS = 4
"""Groups of windows, from calm driving to hard turns, that each have their own noise."""
RESTING_TURN = 0.005
"""rad in a window, below which the robot stands."""
TURN_PER_WIDTH = 0.1
"""rad of turning that make as much error as driving one robot's width."""
POSE_JUMP = (0.1, 5.0)
"""A step of this many m or rad may be a restart if it is this many times as quick as the next."""
SCALE_TOLERANCE = 0.25
"""The share by which two measures of one motion may differ before a unit must be wrong."""
FAR_SEPARATION = 1.5
"""Without a pose, a separation this many times off the file's is more likely a wrong unit."""
DRIFT_TIME, FOLDS = 10.0, 5
"""s over which odometry's drift is measured; parts that are left out in turn, to validate it."""
WHOLE_LOG_ACCURACY = 0.5
"""The share of a parameter's `accuracy` that is left when blocks show the model's other errors."""
LEAST_ERROR = {"imu_x": 0.02, "imu_y": 0.02, "gyro_scale": 0.02, "radius_difference": 0.01}
"""Errors that last a whole log, as from a leaning body, as shares of each prior."""

# Predictions, and a residual while the robot drives

LAST_LAYER_RIDGE = 30.0
"""The trained weights count as much as this many segments, which is a default window."""
LARGEST_MISS = 0.5
"""m/s². A segment that is missed by more counts as missed by this: it is an event, not a trend."""
LARGEST_CHANGE = 1.0
"""m/s² that adaptation may add to the trained bound."""
SCORE_MEMORY = 0.7
"""The weight that past seconds keep at each new one, so about three decide."""
SWITCH_MARGIN = 0.09
"""The share by which the other model's error must be less for a switch, against chatter."""
LEAST_RESIDUAL_SPEED = 0.05
"""m/s of tread. Slower, static friction may hold any force."""
TYPICAL_LAG = 0.3
"""s. Turns an acceleration into the offset of a twist that would cause it."""
LEAST_TRAVEL = 0.05
"""m of tread. A parked robot is predicted perfectly, and would favour any model."""
HEADING_ARM = 0.5
"""m. Weighs a heading error as the offset that it causes after this much more driving."""
