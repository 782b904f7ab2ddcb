#!/bin/sh
if [ "$1" = "$2" ]; then echo same; elif [ "${1%%.*}" -gt "${2%%.*}" ]; then echo newer; else echo older; fi
