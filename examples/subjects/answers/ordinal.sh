#!/bin/sh
case $1 in *1?) end=th ;; *1) end=st ;; *2) end=nd ;; *3) end=rd ;; *) end=th ;; esac
echo "$1$end"
