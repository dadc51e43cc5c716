"""What `kafkalite produce` reads: lines, compressed or not, and the rows of CSV and Parquet files."""
