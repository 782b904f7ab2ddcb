#!/bin/sh
case $1 in [0-9]*.[0-9]*.[0-9]*.[0-9]*) echo yes ;; *) echo no ;; esac
