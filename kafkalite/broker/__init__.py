"""One broker: the request table and its dispatch, the lifecycle, and the requests that span subsystems."""
