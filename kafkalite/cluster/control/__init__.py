"""A local cluster's controls by name, and the HTTP API that serves them."""
