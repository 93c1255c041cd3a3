# From adapt to control: a version of the model, checked and compiled. Sent until control runs it.

string version        # Empty for the robot file's own model
float64[] values      # Of the physical parameters, in the model's order
float64[] inner       # The residual's weights before its last layer
float64[] last_layer
string[] libraries    # Names in this computer's cache of compiled functions; never paths
bool feels            # Whether samples must then end in the ground's texture
