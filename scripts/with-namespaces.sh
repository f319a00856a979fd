#!/bin/sh
# Runs a command so that it can move between network namespaces, as the tests do. An ordinary user
# gets that right in a user namespace, and only over the network namespaces that it owns.
PATH=$PATH:/usr/sbin
if [ "$(id -u)" != 0 ] && unshare -rn ip link set lo up 2>/dev/null; then
  exec unshare -rn sh -c 'ip link set lo up && exec "$@"' sh "$@"
fi
exec "$@"
