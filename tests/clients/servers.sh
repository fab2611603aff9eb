# shellcheck shell=bash
# Real servers on free loopback ports, for the clients' tests and benchmarks. Whatever is started here
# stops when the calling script exits. Needs tests/install.sh, and the program's path in YARD_BIN.

apt_install python3
YARD_SCRATCH=$(mktemp -d "${TMPDIR:-/tmp}/clients-XXXXXX")
export YARD_BIN YARD_SCRATCH
state=$YARD_SCRATCH/servers
mkdir "$state"

stop_servers() {
  touch "$state/stopping"
  cat "$state"/*.pid 2>/dev/null | xargs -r kill 2>/dev/null || true
  wait
  rm -rf "$YARD_SCRATCH"
}
trap stop_servers EXIT

# Below the ports that the kernel hands out, so that no connection takes it while its server is down.
free_port() {
  /usr/bin/python3 -c '
import contextlib, random, socket
for port in random.sample(range(20000, 32768), 1000):
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
        print(port)
        break'
}

# start NAME TEXT COMMAND...: runs a server, again after each SIGKILL, and waits until it logs TEXT.
start() {
  local name=$1 text=$2
  shift 2
  touch "$state/$name.log"
  (
    status=137
    while [ $status = 137 ] && [ ! -e "$state/stopping" ]; do
      env -i "$@" &
      echo $! >"$state/$name.pid"
      wait $! && status=0 || status=$?
      # Long enough for clients to be refused.
      [ $status != 137 ] || sleep 0.5
    done
    rm -f "$state/$name.pid"
  ) </dev/null >>"$state/$name.log" 2>&1 &
  for _ in $(seq 600); do
    ! grep -q "$text" "$state/$name.log" || return 0
    kill -0 $! 2>/dev/null || break
    sleep 0.1
  done
  echo "The $name server did not start:" >&2
  cat "$state/$name.log" >&2
  return 1
}

# Haulyard without credentials, at YARD_PLAIN and YARD_SOCKET.
start_plain() {
  YARD_PLAIN=127.0.0.1:$(free_port)
  export YARD_PLAIN YARD_SOCKET=unix:$state/plain.sock
  start plain '"message":"ready"' "$YARD_BIN" serve --data "$state/plain" --drain-timeout 2s \
    --listen "$YARD_PLAIN" --listen "$YARD_SOCKET"
}

# Haulyard at YARD_SERVER, which needs YARD_TOKEN and has a certificate from YARD_CA_FILE. It fetches
# into YARD_FILES, and the program YARD_RESTART crashes it. YARD_FLAKY reaches it through flaky.py.
start_secure() {
  local port flaky key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2)
  apt_install openssl
  port=$(free_port)
  export YARD_SERVER=https://localhost:$port YARD_TOKEN=token-for-tests YARD_CA_FILE=$state/ca.pem
  export YARD_FILES=$state/files YARD_RESTART=$PWD/tests/clients/restart
  openssl req -x509 "${key[@]}" -subj '/CN=Haulyard test authority' \
    -keyout "$state/ca.key" -out "$YARD_CA_FILE" 2>/dev/null
  openssl req -x509 "${key[@]}" -subj /CN=localhost -CA "$YARD_CA_FILE" -CAkey "$state/ca.key" \
    -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost,IP:127.0.0.1 \
    -keyout "$state/localhost.key" -out "$state/localhost.pem" 2>/dev/null
  echo "$YARD_TOKEN" >"$state/tokens"
  start secure '"message":"ready"' "$YARD_BIN" serve --data "$state/secure" --drain-timeout 2s \
    --listen "127.0.0.1:$port" --files "$YARD_FILES" --token-file "$state/tokens" --allow-host 127.0.0.1 \
    --tls-cert "$state/localhost.pem" --tls-key "$state/localhost.key"

  flaky=$(free_port)
  export YARD_FLAKY=https://localhost:$flaky
  start flaky listening /usr/bin/python3 tests/clients/flaky.py "$flaky" "$port"
}

# YARD_GARBLED reaches the server at YARD_PLAIN through flaky.py, which alters data unless there is a
# file at YARD_MENDED.
start_garbled() {
  YARD_GARBLED=127.0.0.1:$(free_port)
  export YARD_GARBLED YARD_MENDED=$state/mended
  start garbled listening /usr/bin/python3 tests/clients/flaky.py "${YARD_GARBLED#*:}" "${YARD_PLAIN#*:}" "$YARD_MENDED"
}

# IpLocate at YARD_MUTUAL, for callers with YARD_CERT_FILE and YARD_KEY_FILE. Its table is the file
# YARD_TABLE, which tests may replace. Needs start_secure's certificates.
start_mutual() {
  local port
  port=$(free_port)
  export YARD_MUTUAL=https://localhost:$port YARD_TABLE=$state/table.csv
  export YARD_CERT_FILE=$state/localhost.pem YARD_KEY_FILE=$state/localhost.key
  printf 'network,city\n1.0.0.0/8,First\n' >"$YARD_TABLE"
  start mutual '"message":"ready"' "$YARD_BIN" serve iplocate --data "$state/mutual" --drain-timeout 2s \
    --listen "127.0.0.1:$port" --ip-table "$YARD_TABLE" --client-ca "$YARD_CA_FILE" \
    --tls-cert "$YARD_CERT_FILE" --tls-key "$YARD_KEY_FILE"
}

# An FTP server at YARD_FTP, a URL with its password, that serves the directory YARD_FTP_ROOT:
# logs/N.log holds "line N\n" for N from 1 to 25, and slow/large.bin holds 2 MiB.
start_ftp() {
  local port n
  pip_install pyftpdlib 'pyftpdlib[ssl]~=2.1'
  port=$(free_port)
  export YARD_FTP=ftp://reader:secret@127.0.0.1:$port YARD_FTP_ROOT=$state/ftp
  mkdir -p "$YARD_FTP_ROOT"/{logs,slow}
  for n in {1..25}; do echo "line $n" >"$YARD_FTP_ROOT/logs/$n.log"; done
  head -c 2M /dev/urandom >"$YARD_FTP_ROOT/slow/large.bin"
  touch -d yesterday "$YARD_FTP_ROOT"/*/*
  # shellcheck disable=SC2154
  start ftp 'starting FTP server' "$tools/pyftpdlib/bin/python" -m pyftpdlib \
    -i 127.0.0.1 -p "$port" -d "$YARD_FTP_ROOT" -u reader -P secret
}

# Redis at the URL YARD_REDIS. user:N is "name N" for N from 1 to 5,000, the key "raw\xff" is "\xfe\0",
# "large" is "键" 1,500,000 times, and the hash "wide" has the fields large (the same) and small ("1").
start_redis() {
  local port
  apt_unpack redis redis-server redis-tools
  port=$(free_port)
  export YARD_REDIS=redis://127.0.0.1:$port
  start redis 'Ready to accept' "$tools/redis/usr/bin/redis-server" \
    --bind 127.0.0.1 --port "$port" --dir "$state" --save ''
  "$tools/redis/usr/bin/redis-cli" -e -p "$port" eval '
    for n = 1, 5000 do redis.call("set", "user:" .. n, "name " .. n) end
    local large = string.rep("键", 1500000)
    redis.call("mset", "raw\255", "\254\0", "large", large)
    redis.call("hset", "wide", "large", large, "small", "1")' 0 >/dev/null
}

# readme_example FILE LANGUAGE: prints a README's code in that language, aimed at these servers.
readme_example() {
  sed -n "/^\`\`\`$2\$/,/^\`\`\`\$/{/^\`\`\`/!p}" "$1" |
    sed -e "s|127.0.0.1:50051|$YARD_PLAIN|; s|ftp://ftp.example.com|$YARD_FTP|; s|redis://127.0.0.1:6379|$YARD_REDIS|"
}

# The Python, Go and TypeScript examples print the same, but for the prefixes of enum values.
expect_example_output() {
  sed -E 's/^(JOB_STATE|ERROR_REASON)_//' |
    diff - <(printf '%s\n' hello SUCCEEDED 'user:1 name 1' '福建省 福州市' OBJECT_NOT_FOUND)
  echo "The README's example works."
}
