"""Values only: the settings of brokers and topics."""
