#!/bin/sh
out=
for word; do out=" $word$out"; done
echo "${out# }"
