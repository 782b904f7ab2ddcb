#!/bin/sh
name=${1##*/}
case ${name#.} in *.*) echo "${name##*.}" ;; *) echo none ;; esac
