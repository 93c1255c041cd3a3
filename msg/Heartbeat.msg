# A sign of life, which control and the watchdog send to each other.

uint64 sender    # Random, so that a second node of the same name cannot speak for the first
bool commanding  # The sender is using the command topic, and will not give way to its peer
bool ready       # The sender has what it needs to take over: the watchdog has heard the wheels
float64 timeout  # s of silence after which the sender is to be taken for dead; 0 as it leaves
float64[] command  # The sender's newest, from which a stop begins. The topic's may be another's
