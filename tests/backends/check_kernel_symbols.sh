#!/bin/sh
# The linker keeps one copy of each inline function. A copy from a file with wider instructions would crash processors
# that lack them, so such a file may only emit functions that name its own namespace.
# Usage: check_kernel_symbols.sh NM LIBRARY
"$1" -A -C --defined-only "$2" | awk '
  match($1, /(avx2|avx_vnni|avx512_vnni|neon_dotprod|neon_i8mm)\.cpp\.o/) && $2 == "W" {
    seen++
    if (!index($0, "reprise::cpu::" substr($1, RSTART, RLENGTH - 6) "::")) { print "shared: " $0; bad++ }
  }
  END { if (!seen) print "found no kernels"; exit bad || !seen }'
