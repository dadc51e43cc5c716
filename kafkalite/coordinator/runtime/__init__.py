"""What both coordinators run on: decide, append, answer once committed, and rebuild by replay."""
