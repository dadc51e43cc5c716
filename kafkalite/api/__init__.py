"""Values only: ids, requests, errors and assignors."""
