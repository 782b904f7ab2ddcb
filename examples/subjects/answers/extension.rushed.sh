#!/bin/sh
case $1 in *.*) echo "${1##*.}" ;; *) echo none ;; esac
