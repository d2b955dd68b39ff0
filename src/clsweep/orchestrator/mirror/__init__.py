"""The copy of a sweep folder in MLflow. It has one writer and can be rebuilt."""
