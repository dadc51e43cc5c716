#!/usr/bin/env bash
# Generates the stubs into gen/. Without protoc: PROTOC="python -m grpc_tools.protoc" ./generate.sh
set -euo pipefail
cd "$(dirname "$0")"
mkdir -p gen
${PROTOC:-protoc} -I ../../../protos \
    --plugin=protoc-gen-go="$(go tool -n protoc-gen-go)" --go_out=paths=source_relative:gen \
    --plugin=protoc-gen-go-grpc="$(go tool -n protoc-gen-go-grpc)" --go-grpc_out=paths=source_relative:gen \
    ../../../protos/kafkalite_api/v1/*.proto
