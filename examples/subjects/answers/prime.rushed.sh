#!/bin/sh
n=2
while [ $((n * n <= $1 && $1 % n != 0)) -eq 1 ]; do n=$((n + 1)); done
if [ $((n * n)) -gt "$1" ]; then echo yes; else echo no; fi
