#!/usr/bin/env bash
# A tour with grpcurl, which learns the API by reflection. JSON carries bytes as base64.
# Usage: grpcurl.sh HOST:PORT TOPIC
set -euo pipefail
server=$1 topic=$2

call() { grpcurl -plaintext -max-time 60 -d "$2" "$server" "$1"; }

grpcurl -plaintext "$server" list
call grpc.health.v1.Health/Check '{}'
call kafkalite.api.v1.Topics/CreateTopic '{"name": "'"$topic"'", "partitions": 1}' >/dev/null

# With a token and a sequence, the second call is a retry: it stores nothing, and gets the same offset.
token=$(call kafkalite.api.v1.Records/CreateToken '{"topic": "'"$topic"'"}' | grep '"token"' | cut -d '"' -f 4)
request='{"topic": "'"$topic"'", "token": "'"$token"'", "sequence": 1,
          "records": [{"key": "b3JkZXItNw==", "value": "cGFpZA=="}]}'
call kafkalite.api.v1.Records/Publish "$request"
call kafkalite.api.v1.Records/Publish "$request"

call kafkalite.api.v1.Records/Read '{"topic": "'"$topic"'", "partition": 0}'
