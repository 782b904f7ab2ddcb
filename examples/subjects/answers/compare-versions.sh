#!/bin/sh
IFS=.
rank() { echo $(($1 * 1000000 + $2 * 1000 + $3)); }
# shellcheck disable=SC2086 # Splitting at the dots is the point.
gap=$(($(rank $1) - $(rank $2)))
if [ "$gap" -lt 0 ]; then echo older; elif [ "$gap" -gt 0 ]; then echo newer; else echo same; fi
