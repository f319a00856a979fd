#!/bin/sh
# Runs a command in a PID namespace of its own, where the system has one. It can then signal nothing
# outside, and all that it started ends with it. It can also move between network namespaces, as the
# tests do. An ordinary user gets these rights in a user namespace, with only loopback.
PATH=$PATH:/usr/sbin

# The first process of a namespace has to reap orphans, which a waiting shell does. It leaves Ctrl-C
# to the command.
first='trap : INT QUIT; "$@"; exit'
as_user=
if [ "$(id -u)" != 0 ] && unshare -rn ip link set lo up 2>/dev/null; then
  as_user=-rn
  set -- sh -c 'ip link set lo up && exec "$@"' sh "$@"
fi

# shellcheck disable=SC2086 # $as_user is one option or none
private() {
  # A shell starts a background command with Ctrl-C ignored, and env undoes that.
  exec setpriv --pdeathsig KILL env --default-signal=INT,QUIT \
    unshare $as_user --pid --fork --kill-child --mount-proc sh -c "$first" sh "$@"
}

if ! (private true) 2>/dev/null; then
  exec ${as_user:+unshare "$as_user"} "$@"
fi

# unshare ignores SIGTERM. This shell stays to die of it, and takes the namespace along.
trap 'interrupted=1' INT QUIT
exec 9<&0
private "$@" <&9 9<&- &
while
  interrupted=
  wait $!
  status=$?
  [ "$interrupted" ] && [ -e "/proc/$!" ]
do :; done
exit "$status"
