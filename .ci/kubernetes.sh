#!/bin/bash
# Runs the Kubernetes tests on a throwaway one-node cluster. Arguments go to pytest.
# The cluster's users cannot read this checkout or root's Python, so both are made anew for them.
set -euo pipefail

cluster=${NBP_CLUSTER_SCRIPT:-$PWD/.ci/kube/cluster}
uv=$(command -v uv || echo "$PWD/.venv/bin/uv")
work=$(mktemp -d /tmp/nbp-kubernetes.XXXXXX)
trap '"$cluster" down; rm -rf "$work"' EXIT
chmod 755 "$work"
umask 022
# The cluster's root is another user outside, so it must not make root's usual pytest folder.
mkdir -m 1777 "$work/tmp"

bash .ci/retry.sh "$cluster" up &
starting=$!
cp -r deployments notebook_platform_tests pyproject.toml "$work"
"$uv" venv --quiet --python /usr/bin/python3.11 "$work/venv"
install() {
  "$uv" pip install --quiet --python "$work/venv/bin/python" --compile-bytecode \
    --constraint requirements.lock --reinstall-package notebook-platform ".[spark,ray]" pytest pytest-timeout "$@"
}
# `make install` has filled uv's cache. Online, a mirror that sends no ETag makes uv fetch and build PySpark again.
install --offline 2>/dev/null || install
# Pods have no network. Their image would hold these jars.
NBP_SPARK_CACHE=$work/venv/spark XDG_CACHE_HOME=$work/tmp/cache \
  bash .ci/retry.sh "$work/venv/bin/nbp" spark prepare --no-archive
wait $starting

cd "$work"
java_settings=$(echo /etc/java-*-openjdk | tr ' ' :)
"$cluster" exec sh -c 'NBP_TEST_KUBECONFIG=$KUBECONFIG exec env "$@"' sh \
  CI=1 \
  NBP_TEST_IMAGE=localhost/work:1 \
  NBP_TEST_HOST_PATHS="/usr:/etc/alternatives:$java_settings:$work/venv" \
  "$work/venv/bin/pytest" -m kubernetes --basetemp "$work/tmp/pytest" -p no:cacheprovider --durations=5 \
  notebook_platform_tests/deployments "$@"
