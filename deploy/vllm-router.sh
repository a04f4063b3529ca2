#!/bin/sh
# Replicas of `reprise serve` behind vllm-router, which sends a prompt to the one that has seen its start.
#   deploy/vllm-router.sh --worker-urls http://10.0.0.1:8000 http://10.0.0.2:8000 http://10.0.0.3:8000
# Any flag of the router's may follow, and replaces the one here. See docs/deploy.md.

# The router's own intervals suit servers that take minutes to start.
exec vllm-router --host 127.0.0.1 --port 8080 --policy cache_aware \
  --worker-startup-check-interval 1 --health-check-interval-secs 1 --health-failure-threshold 2 \
  --cb-failure-threshold 1 --cb-timeout-duration-secs 5 "$@"
