#!/bin/sh
while [ "$2" -ne 0 ]; do set -- "$2" $(($1 % $2)); done
echo "$1"
