# shellcheck shell=bash
# An S3 server.

conda_install minio minio-server
expose minio/bin/minio
