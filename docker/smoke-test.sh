#!/usr/bin/env bash
# Runs the first tunable's defaults on one example, and scores it. Needs curl, jq and TUNARAG_API_TOKEN.
set -euo pipefail
base=${1:?usage: smoke-test.sh URL}/traigent/v1

get() { curl -fsS -H @<(echo "Authorization: Bearer $TUNARAG_API_TOKEN") "$base/$1" "${@:2}"; }
post() { get "$1" -H 'Content-Type: application/json' --data-binary @-; }

space=$(get config-space)
head=$(jq --arg id "smoke-$(date +%s)-$RANDOM" '{request_id: $id, tunable_id}' <<<"$space")
example=$(get "benchmarks?tunable_id=$(jq -r .tunable_id <<<"$space")" | jq '.benchmarks[0].example_ids[0]')
jq --argjson head "$head" --argjson id "$example" '$head + {config: .defaults, examples: [{example_id: $id}]}' <<<"$space" |
  post execute |
  jq --argjson head "$head" '$head + {evaluations: [.outputs[0] | {example_id, output_id}]}' |
  post evaluate |
  jq -ce 'select(.status == "completed") | .results[0].metrics'
