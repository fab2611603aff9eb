# shellcheck shell=bash
# The Python client that KvSweep is timed beside.

pip_install redis-py 'redis~=8.2' 'hiredis~=3.5'
