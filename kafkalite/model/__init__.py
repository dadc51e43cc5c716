"""Values only: ids, requests, errors and settings."""
