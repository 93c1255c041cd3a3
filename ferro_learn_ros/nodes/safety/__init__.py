"""Stopping without the loop: the heartbeats, and the brake that the watchdog uses."""
