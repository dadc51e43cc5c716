"""Values to protobuf's wire format and back, with no message object or dictionary between them."""
