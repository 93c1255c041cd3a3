"""Online estimation of the state and the parameters of any machine in a system file."""
