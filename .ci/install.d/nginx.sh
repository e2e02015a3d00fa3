#!/bin/bash
# The TLS proxy that the tests of signing in start on loopback. Debian's package would also start
# a server on every address.
set -euo pipefail
[ -x /opt/nbp-nginx/bin/nginx ] ||
  bash .ci/retry.sh micromamba create -y -q -p /opt/nbp-nginx -c conda-forge nginx openssl
