#!/bin/sh
# The program that fetches the large files of a checkout.
set -eu
command -v git-lfs >/dev/null ||
  DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends git-lfs
