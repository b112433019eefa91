#!/bin/sh
# Runs a command with no network but loopback. SGLang probes ports on every interface of the machine.
# Other users than root need a user namespace for that.
[ "$(id -u)" = 0 ] || as_root=--map-root-user
exec unshare ${as_root-} --net sh -c 'ip link set lo up && exec "$@"' - "$@"
