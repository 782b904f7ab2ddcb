# A script that simulates a coding agent. Paths are relative to this file.
name: scripted
version: "1"
command: [/bin/sh, ./agent.sh]
read: [.]
