#!/bin/sh
digits=${1#-} out=
while [ ${#digits} -gt 3 ]; do
  out=,${digits#"${digits%???}"}$out digits=${digits%???}
done
echo "${1%%[0-9]*}$digits$out"
