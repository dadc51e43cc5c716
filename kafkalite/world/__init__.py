"""What every subsystem of a broker is given: clocks, tasks, counters, and connections to other brokers."""
