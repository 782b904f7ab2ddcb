#!/bin/sh
best=0
for n; do best=$((n > best ? n : best)); done
echo "$best"
