# shellcheck shell=bash
# Each tests/clients/LANGUAGE.sh defines `run_tests` and `run_linters`, and each
# benches/clients/LANGUAGE.sh `run_benchmarks`. They run at the top of the checkout, under `set -e`.

# for_each_language FUNCTION [LANGUAGE...]: goes on past a failure, and fails at the end.
for_each_language() {
  local function=$1 language script status failed=()
  shift
  if [ $# = 0 ]; then
    for language in python go typescript java hive; do
      [ ! -f "tests/clients/$language.sh" ] || set -- "$@" "$language"
    done
  fi
  for language; do
    echo "== $language" >&2
    # `set -e` has no effect in a command whose status is being tested.
    set +e
    (
      set -e
      for script in {tests,benches}/clients/"$language".sh; do
        # shellcheck source=/dev/null
        [ ! -f "$script" ] || source "$script"
      done
      declare -F "$function" >/dev/null || { echo "There is no client called $language." >&2 && exit 2; }
      "$function"
    )
    status=$?
    set -e
    [ $status = 0 ] || failed+=("$language")
  done
  [ ${#failed[@]} = 0 ] || { echo "Failed: ${failed[*]}" >&2 && return 1; }
}
