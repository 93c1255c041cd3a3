# From control to adapt: the ticks since the last message, one row each.
# The columns are private: both nodes must be of one version, and read one robot file.

string version  # Of the model that control runs
uint32 width
float64[] values  # Row after row
