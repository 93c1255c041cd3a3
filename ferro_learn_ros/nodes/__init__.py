"""Thin ROS 2 adapters around the runtime. Only this package imports rclpy."""
