"""Who is calling: users, SASL, and the identity that a request carries."""
