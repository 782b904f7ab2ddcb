#!/bin/sh
case $1 in *[!0-9.]* | .* | *. | *..*) echo no; exit ;; esac
IFS=.
# shellcheck disable=SC2086 # Splitting at the dots is the point.
set -- $1
if [ $# -eq 4 ] && [ $(($1 < 256 && $2 < 256 && $3 < 256 && $4 < 256)) -eq 1 ]; then echo yes; else echo no; fi
