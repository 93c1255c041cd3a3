# From adapt to control: what the latest window of driving showed.

float64 time    # s on the loop's clock
string version  # Of the model that it belongs to
Parameter[] parameters
float64[] last_layer  # Of the residual network, flattened; empty when there is none

# The last one-second prediction; all NaN before the first.
float64 prediction_time  # s on the loop's clock
float64 position_error   # m
float64 heading_error    # rad
