"""Metrics for Prometheus. A broker loads only `listener` until it is first scraped."""
