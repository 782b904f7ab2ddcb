#!/bin/sh
# Runs solution.sh on the task's hidden cases. Each line of cases.txt is "arguments|expected output".
set -fu
while [ $# -gt 1 ]; do
  case $1 in --cell) cell=$2 ;; --out) out=$2 ;; esac
  shift 2
done

passed=0 total=0
while IFS='|' read -r arguments expected; do
  total=$((total + 1))
  # shellcheck disable=SC2086 # The arguments are meant to be split.
  actual=$(cd "$cell" && /bin/sh solution.sh $arguments 2>/dev/null </dev/null)
  [ "$actual" != "$expected" ] || passed=$((passed + 1))
done <cases.txt
[ "$total" -gt 0 ] || exit 1

if [ "$passed" -eq "$total" ]; then pass=true; else pass=false; fi
printf '{"schema": "dataseek.verdict/1", "criterion": "all-cases", "pass": %s, "evidence": "%s of %s cases passed"}\n' \
  "$pass" "$passed" "$total" >"$out"
