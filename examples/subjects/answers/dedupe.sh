#!/bin/sh
seen=
for word; do
  case "$seen " in *" $word "*) ;; *) seen="$seen $word" ;; esac
done
echo "${seen# }"
