"""Delta tables as a destination. Tasks write the files, and the driver commits them through deltalake."""
