#!/bin/sh
# Call the VDSR example model with curl: sh infer.sh 127.0.0.1:8000
set -eu
model="http://$1/v2/models/vdsr"

# What the model takes and gives.
curl --silent --show-error --fail-with-body "$model"
echo

# A grey picture of 2 by 2 pixels, as JSON.
curl --silent --show-error --fail-with-body "$model/infer" --data '{
  "inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 1, 2, 2], "data": [0.5, 0.5, 0.5, 0.5]}]
}'
echo
