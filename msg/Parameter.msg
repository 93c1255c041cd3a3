# One physical parameter of the robot, as the data show it.

string name
string unit
float64 value
float64 std
bool identified   # False when the data did not determine the value
float64 at_least  # A lower bound that the data prove even so; NaN when there is none
float64 applied   # The value that the controller uses; NaN when it uses none
