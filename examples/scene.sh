# shellcheck shell=bash disable=SC2034
# Sets the tour's scene in a temporary directory: an FTP host with three days of access logs, and a Redis
# with their users' profiles. Both are installed if need be (Debian, Ubuntu), and stop when the tour ends.

source tests/install.sh
pip_install pyftpdlib 'pyftpdlib[ssl]~=2.1'
apt_unpack redis redis-server redis-tools

scene=$(mktemp -d)
servers=()
trap 'kill "${servers[@]}"; wait; rm -r "$scene"' EXIT
cd "$scene" || exit

free_port() {
  /usr/bin/python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

# start TEXT COMMAND...: runs a server, and waits until it logs TEXT.
start() {
  local log=server-${#servers[@]}.txt
  : >"$log"
  "${@:2}" >>"$log" 2>&1 &
  servers+=($!)
  until grep -q "$1" "$log"; do
    kill -0 $! || { cat "$log" >&2 && exit 1; }
    sleep 0.05
  done
}

# check CLAIM COMMAND...: ends the tour unless the command succeeds.
check() {
  "${@:2}" || { echo "It is not true that $1." >&2 && exit 1; }
  echo "Checked: $1."
}

mkdir -p host/2027
addresses=(1.0.1.1 202.96.128.86 240e:1::1 8.8.8.8)
for day in 01 02 03; do
  for visit in {0..999}; do
    printf '%s - %d [%s/Jan/2027:12:00:00 +0800] "GET /page/%d HTTP/1.1" 200 512 "-" "curl/8.5"\n' \
      "${addresses[visit % 4]}" $((visit % 500)) $day "$visit"
  done >"host/2027/01-$day.log"
done
# Fetch waits for a recent file to stop changing.
touch -d '1 week ago' host/2027/*.log
port=$(free_port)
ftp_url=ftp://reader@127.0.0.1:$port/ ftp_password=secret
start 'starting FTP server' "$tools/pyftpdlib/bin/python" -m pyftpdlib \
  --interface 127.0.0.1 --port "$port" --directory host --write --username reader --password $ftp_password

port=$(free_port)
redis_url=redis://127.0.0.1:$port
start 'Ready to accept' "$tools/redis/usr/bin/redis-server" --bind 127.0.0.1 --port "$port" --save ''
for user in {0..499}; do
  ((user % 10 == 0)) || echo "HSET user:$user name user$user level $((user % 7))"
done | "$tools/redis/usr/bin/redis-cli" -p "$port" >/dev/null
