#!/bin/bash
# The oldest and the newest Python that tasks run on, as conda environments.
set -euo pipefail
for version in 3.10 3.15; do
  [ -x /opt/nbp-python-$version/bin/python ] ||
    bash .ci/retry.sh micromamba create -y -q -p /opt/nbp-python-$version -c conda-forge \
      python=$version
done
