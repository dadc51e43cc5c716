"""Each command's arguments and help. Importing these loads no client and no broker."""
