# shellcheck shell=bash
# The servers that Haulyard reads from, and the tool that measures a command's memory.

source tests/setup/fetch.sh
source tests/setup/kvsweep.sh
apt_install time
