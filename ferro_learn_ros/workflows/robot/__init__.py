"""Jobs for a wheeled robot: init, check, replay, fit, evaluate, teach and the demo."""
