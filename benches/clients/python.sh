# shellcheck shell=bash disable=SC2154

run_benchmarks() {
  local address table=$YARD_SCRATCH/table
  install_package
  "$venv/python" benches/clients/python/transfer.py | transfer_rows Python

  address=127.0.0.1:$(free_port)
  "$venv/python" benches/clients/python/table.py "$table"
  start locate '"message":"ready"' "$YARD_BIN" serve iplocate --data "$table" --listen "$address" --ip-table "$table.csv"
  "$venv/python" benches/clients/python/locate.py "$address" "$table"
}
