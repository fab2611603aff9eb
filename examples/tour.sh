#!/usr/bin/env bash
# A tour of all four services. It starts an FTP server, Redis and Haulyard on loopback, drains access logs
# into ChunkStore, reads them back, adds locations to their addresses, and sweeps their users from Redis.
#
#   examples/tour.sh [PROGRAM]    PROGRAM is a haulyard to use instead of building one
set -euo pipefail
program=${1:+$(realpath "$1")}
cd "$(dirname "$0")/.."
if [ -z "$program" ]; then
  cargo build --locked --release
  program=$(realpath "${CARGO_TARGET_DIR:-target}/release/haulyard")
fi
source examples/scene.sh

haulyard() {
  printf '\n$ haulyard %s\n' "$*" >&2
  "$program" "$@"
}

echo "== Start the four services. With HAULYARD_SERVER set, each command below is a gRPC client."
server=127.0.0.1:$(free_port)
start '"ready"' "$program" serve --listen "$server" --data data
export HAULYARD_SERVER=$server

printf '\n== Fetch: drain the FTP host into ChunkStore. A log is deleted only once it is stored.\n'
cat host/2027/*.log >original.log
HAULYARD_PASSWORD=$ftp_password haulyard fetch "$ftp_url" chunks://web/logs --recursive --delete
check "the host is empty" [ -z "$(find host -type f)" ]

printf '\n== ChunkStore: read the logs back.\n'
haulyard chunk ls --table web --family logs
for day in 01 02 03; do
  haulyard chunk get --table web --family logs "2027/01-$day.log"
done >access.log
check "every byte came back" cmp access.log original.log

printf '\n== IpLocate: add a country, province, city and carrier to each line, and count visits by city.\n'
haulyard ip enrich access.log --out located.log
cut -f4,5 located.log | sort | uniq -c
check "750 visits came from Fuzhou" [ "$(cut -f4 located.log | grep -c 福州市)" = 750 ]

printf '\n== KvSweep: read the profile of each user in the logs. Every tenth has none.\n'
awk '{ print "user:" $3 }' access.log | sort -u >users.txt
haulyard sweep "$redis_url" --keys users.txt --out profiles.jsonl
head -n 2 profiles.jsonl
check "450 profiles were found" [ "$(grep -c '"status":"found"' profiles.jsonl)" = 450 ]
check "50 users are confirmed missing" [ "$(grep -c '"status":"missing"' profiles.jsonl)" = 50 ]

printf '\n== The fetch and the sweep were jobs, which the server keeps.\n'
haulyard job ls
