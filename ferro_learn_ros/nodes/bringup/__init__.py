"""Starting and ending the nodes, by `ros2 launch` or without it. None of it imports rclpy."""
