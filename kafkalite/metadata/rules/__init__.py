"""What a broker knows of its cluster, with no clock or I/O."""
