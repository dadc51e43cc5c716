"""Keys and values in a schema registry's framing, to typed columns.

`avro`, `protobuf` and `json_schema` turn a writer's schema into `shapes`. `table` merges the shapes of a
subject's versions into columns. `readers` pairs one writer's shapes with those columns, and has `scanner`
read the bytes into a tree of `nodes`. `decoder` sorts a batch by writer.

The libraries that decode Avro or Protobuf to Arrow, pyruhvro and ptars, cannot serve: they fail a whole batch
for one value, and pass over trailing bytes and unknown fields in silence.
"""
