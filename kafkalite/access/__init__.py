"""What a client that has been let in may do, and how fast: ACLs and quotas."""
