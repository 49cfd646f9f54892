#!/usr/bin/env bash
# Holds what a host publishes against Home Assistant's own code. It is apart from .ci/run, which must have run before,
# since that code takes over a minute to install.
set -euo pipefail
cd "$(dirname "$0")/.."
home=$PWD/.tools/homeassistant

if [ ! -e "$home/.complete" ]; then
    [ -x "$home/bin/python" ] || micromamba create --yes --quiet --prefix "$home" --channel conda-forge python=3.13 pip
    "$home/bin/pip" install --quiet --no-compile homeassistant==2026.2.3 paho-mqtt
    touch "$home/.complete"
fi
CI=true .venv/bin/pytest -q tests/dashboards/home_assistant.py
