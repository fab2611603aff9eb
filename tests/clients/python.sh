# shellcheck shell=bash disable=SC2154

install_tools() {
  pip_install client-python 'pytest~=8.4' pytest-timeout 'maxminddb~=3.0' 'ruff~=0.14.0' 'mypy~=1.18' \
    'types-grpcio~=1.85.0' 'types-protobuf~=7.35.1'
  venv=$tools/client-python/bin
}

# install_package [REQUIREMENT...]: installs the client and its dependencies outside the checkout.
install_package() {
  install_tools
  export PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=$YARD_SCRATCH/python
  rm -rf "$PYTHONPATH"
  "$venv/pip" install --quiet --disable-pip-version-check --no-compile --target "$PYTHONPATH" ./clients/python "$@"
}

run_tests() {
  local oldest pytest=(-m pytest -q -p no:cacheprovider --timeout 120 tests/clients/python)
  install_package
  "$venv/python" "${pytest[@]}" -W error
  readme_example clients/python/README.md python >"$YARD_SCRATCH/example.py"
  "$venv/python" "$YARD_SCRATCH/example.py" | expect_example_output

  echo "Again in part, with the oldest dependencies that the package allows."
  mapfile -t oldest < <(sed -nE 's/^ +"(.+)>=(.+)",$/\1==\2/p' clients/python/pyproject.toml)
  install_package "${oldest[@]}"
  "$venv/python" "${pytest[@]}" -k 'reattaches or round_trip or token or socket'
}

run_linters() {
  local code=(clients/python tests/clients benches/clients)
  install_tools
  clients/generate --check python
  "$venv/ruff" check --no-cache "${code[@]}"
  "$venv/ruff" format --no-cache --check "${code[@]}"
  (cd clients/python && "$venv/mypy" --cache-dir "$YARD_SCRATCH/mypy" haulyard)
}
