"""The transaction coordinator's decisions, and the records that it keeps them in."""
