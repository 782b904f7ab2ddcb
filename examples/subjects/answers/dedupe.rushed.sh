#!/bin/sh
last='' out=
for word; do
  [ "$word" = "$last" ] || out="$out $word"
  last=$word
done
echo "${out# }"
