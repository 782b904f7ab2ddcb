#!/bin/sh
word=
[ $(($1 % 3)) -ne 0 ] || word=Fizz
[ $(($1 % 5)) -ne 0 ] || word=${word}Buzz
echo "${word:-$1}"
