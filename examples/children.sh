#!/bin/bash
# The example scripts source this file. It makes a temporary $folder. When the script ends, it stops the programs that
# `start` has started, newest first, and removes the folder.
folder=$(mktemp -d)
children=()
# shellcheck disable=SC2317  # the trap calls it
stop() {
	trap '' INT TERM HUP
	for child in "${children[@]}"; do
		kill "$child" 2>/dev/null || true
		wait "$child" 2>/dev/null || true
	done
	rm -rf "$folder"
}
trap stop EXIT
trap 'exit 0' INT TERM HUP

# start NAME PATTERN COMMAND... starts the command in the background, and waits until it prints the pattern.
# The text that matched is left in $found.
# shellcheck disable=SC2034
start() {
	: >"$folder/$1.log"
	"${@:3}" >"$folder/$1.log" 2>&1 &
	children=($! "${children[@]}")
	until found=$(grep -m 1 -oiP "$2" "$folder/$1.log"); do
		kill -0 $! 2>/dev/null || { cat "$folder/$1.log" >&2 && exit 1; }
		sleep 0.05
	done
}
