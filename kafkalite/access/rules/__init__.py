"""The decisions of ACLs and quotas, with no clock or I/O."""
