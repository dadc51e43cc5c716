"""Writes a DataFrame to topics, so that a task which Spark runs again leaves no duplicates."""
