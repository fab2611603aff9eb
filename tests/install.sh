# shellcheck shell=bash
# Functions that install what the tests, linters and benchmarks need. Each says what it is about to
# do, and does nothing if that is done. Servers are unpacked under $tools, so no daemon ever starts.

tools=${XDG_CACHE_HOME:-$HOME/.cache}/haulyard/tools
mkdir -p "$tools/bin"
PATH=$tools/bin:$PATH

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_update() {
  [ -n "${apt_updated:-}" ] || as_root apt-get update -qq
  apt_updated=1
}

# apt_install PACKAGE...: installs on the system. For libraries and command-line tools.
apt_install() {
  local package missing=()
  for package; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  echo "Installing with apt-get: ${missing[*]}" >&2
  apt_update
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# apt_unpack NAME PACKAGE...: unpacks the packages into $tools/NAME, and installs the shared libraries
# that they depend on.
apt_unpack() {
  local dir=$tools/$1 deb libraries
  shift
  [ "$(cat "$dir/.done" 2>/dev/null)" != "$*" ] || return 0
  echo "Unpacking into $dir: $*" >&2
  apt_update
  rm -rf "$dir"
  mkdir -p "$dir/.debs"
  (cd "$dir/.debs" && apt-get download -qq -o APT::Sandbox::User=root "$@")
  for deb in "$dir"/.debs/*.deb; do
    dpkg -x "$deb" "$dir"
    mapfile -t libraries < <(dpkg-deb -f "$deb" Depends | tr , '\n' | awk '$1 ~ /^(lib|zlib)/ && $1 !~ /^libjs/ { sub(/:.*/, "", $1); print $1 }')
    apt_install "${libraries[@]}"
  done
  rm -r "$dir/.debs"
  echo "$*" >"$dir/.done"
}

# pip_install NAME REQUIREMENT...: installs from PyPI into the virtual environment $tools/NAME.
pip_install() {
  local dir=$tools/$1
  shift
  [ "$(cat "$dir/.done" 2>/dev/null)" != "$*" ] || return 0
  echo "Installing from PyPI into $dir: $*" >&2
  apt_install python3-venv ca-certificates
  /usr/bin/python3 -m venv "$dir"
  "$dir/bin/pip" install --quiet --disable-pip-version-check "$@"
  echo "$*" >"$dir/.done"
}

# conda_install NAME SPEC...: installs from conda-forge into $tools/NAME.
conda_install() {
  local dir=$tools/$1
  shift
  [ "$(cat "$dir/.done" 2>/dev/null)" != "$*" ] || return 0
  echo "Installing from conda-forge into $dir: $*" >&2
  pip_install rattler 'py-rattler~=0.30.0'
  "$tools/rattler/bin/python" tests/conda_install.py "$dir" "$@"
  echo "$*" >"$dir/.done"
}

# expose NAME/PATH...: puts these installed programs where the tests look for them.
expose() {
  local program
  for program; do
    [ -x "$tools/$program" ] || { echo "$tools/$program was not installed" >&2 && return 1; }
    ln -sf "$tools/$program" "$tools/bin/"
  done
}
