"""The native producer, consumer and admin client."""
