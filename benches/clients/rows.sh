# shellcheck shell=bash

# transfer_rows LANGUAGE: reads lines of `put|get client|BARE_VARIANT SECONDS`, each for 1 GiB, and
# compares the client's median with that of the bare stub's fastest variant.
transfer_rows() {
  LC_ALL=C sort -k1,1r -k2,2 -k3,3g | LC_ALL=C awk -v language="$1" '
    { times[$1, $2, ++runs[$1, $2]] = $3; variants[$2] }
    function rate(work, variant) { return 2 ^ 30 / 1e6 / times[work, variant, int((runs[work, variant] + 1) / 2)] }
    function row(work,  ours, bare, variant) {
      for (variant in variants)
        if (variant != "client" && runs[work, variant] && rate(work, variant) > bare) bare = rate(work, variant)
      ours = rate(work, "client")
      printf "| %s: %s 1 GiB | %.0f MB/s | bare stub %.0f MB/s | %.0f%% | 80%%: %s |\n",
        language, work, ours, bare, 100 * ours / bare, (ours >= 0.8 * bare ? "met" : "missed")
    }
    END { row("put"); row("get") }'
}
