#!/bin/sh
if [ $(($1 % 4 == 0 && ($1 % 100 != 0 || $1 % 400 == 0))) -eq 1 ]; then echo yes; else echo no; fi
