"""Jobs for any machine that a system file describes: fit, evaluate, replay and plan."""
