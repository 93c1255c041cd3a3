"""What every node is built from: parameters, subscriptions, conversions and its main loop."""
