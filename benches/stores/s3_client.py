"""Stores FILE in 1 MiB chunks, one at a time, reads it back, and prints the seconds that each took."""

import sys
import time
from pathlib import Path

import boto3

CHUNK = 1 << 20


def main(file: str) -> None:
    client = boto3.client("s3", region_name="us-east-1")
    data = Path(file).read_bytes()
    offsets = range(0, len(data), CHUNK)
    began = time.monotonic()
    for at in offsets:
        client.put_object(Bucket="bucket", Key=f"peer/{at}", Body=data[at : at + CHUNK])
    written = time.monotonic()
    for at in offsets:
        found = client.get_object(Bucket="bucket", Key=f"peer/{at}")["Body"].read()
        if found != data[at : at + CHUNK]:
            sys.exit(f"the chunk at {at} differs")
    print(written - began, time.monotonic() - written)


main(sys.argv[1])
