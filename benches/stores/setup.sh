# shellcheck shell=bash
# The databases that ChunkStore is timed on, and S3's ordinary client.

source tests/setup/stores.sh
source tests/setup/slow/stores.sh
pip_install boto3 boto3
