# shellcheck shell=bash
# Redis, Valkey and twemproxy, for KvSweep's tests.

apt_unpack redis redis-server redis-tools
apt_unpack nutcracker nutcracker
conda_install valkey valkey-server
expose redis/usr/bin/redis-server redis/usr/bin/redis-benchmark nutcracker/usr/sbin/nutcracker valkey/bin/valkey-server
