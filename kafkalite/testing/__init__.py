"""For other projects' test suites: the pytest plugin."""
