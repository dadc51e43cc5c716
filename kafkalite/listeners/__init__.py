"""The two protocols. A listener only translates; every rule is behind Broker."""
