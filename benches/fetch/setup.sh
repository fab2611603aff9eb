# shellcheck shell=bash
# The peers, and the tools for network namespaces and for measuring a process.

apt_install lftp iproute2 time
conda_install rclone rclone
expose rclone/bin/rclone
