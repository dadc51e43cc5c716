"""A broker's replicas: leading, following, syncing and maintaining their logs."""
