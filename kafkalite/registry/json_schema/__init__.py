"""JSON Schema, through the jsonschema library."""
