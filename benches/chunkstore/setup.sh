# shellcheck shell=bash
# The object stores that ChunkStore is timed against.

conda_install minio minio-server
conda_install seaweedfs seaweedfs
expose minio/bin/minio seaweedfs/bin/weed
apt_install curl
