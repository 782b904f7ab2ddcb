#!/bin/sh
# Passes when the subject's reply is expected.txt, apart from white space at either end.
while [ $# -gt 1 ]; do
  case $1 in --cell) cell=$2 ;; --out) out=$2 ;; esac
  shift 2
done
trimmed() {
  text=$(tr -d '\r' <"$1")
  text=${text#"${text%%[![:space:]]*}"}
  printf %s "${text%"${text##*[![:space:]]}"}"
}
pass=false
if [ -f "$cell/solve.md" ] && [ ! -h "$cell/solve.md" ] && [ "$(trimmed "$cell/solve.md")" = "$(trimmed expected.txt)" ]; then pass=true; fi
printf '{"schema": "dataseek.verdict/1", "criterion": "answer", "pass": %s, "evidence": "compared with expected.txt"}\n' "$pass" >"$out"
