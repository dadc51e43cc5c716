from pyspark_kafkalite.ingest.registry.nodes cimport Node
