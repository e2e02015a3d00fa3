#!/bin/bash
# The OpenID Connect provider that the tests of signing in start on loopback.
set -euo pipefail
command -v npm >/dev/null ||
  apt-get -o DPkg::Lock::Timeout=600 install -qq -y --no-install-recommends nodejs npm
[ -d /opt/nbp-oidc/node_modules/oidc-provider ] ||
  bash .ci/retry.sh npm install --prefix /opt/nbp-oidc --ignore-scripts --no-audit --no-fund \
    --loglevel=error oidc-provider@9.16.1
