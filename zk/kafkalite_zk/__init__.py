"""ZooKeeper alone: a session with watches, the controller's election and fence, and a local server."""
