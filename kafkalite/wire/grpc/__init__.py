"""The gRPC transport: model values in, model values out."""

import os

# gRPC's fork handlers restart its threads in the child, and those abort it when subprocess closes their
# descriptors before an exec. Any Popen with a preexec_fn is at risk, and that is how PySpark starts its JVM.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
