#!/bin/sh
best=$1
for n; do best=$((n > best ? n : best)); done
echo "$best"
