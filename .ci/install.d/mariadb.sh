#!/bin/bash
# The server that the ingestion tests start on loopback. The core packages start no service.
set -euo pipefail
{ [ -x /usr/sbin/mariadbd ] && command -v my_print_defaults >/dev/null; } ||
  apt-get -o DPkg::Lock::Timeout=600 install -qq -y --no-install-recommends \
    mariadb-server-core mariadb-client-core
