#!/bin/sh
# Runs a command in its own PID namespace, if the system allows. The command cannot signal anything
# outside, and everything it started ends with it. It can also switch network namespaces, as the
# tests do. An ordinary user gets these rights through a user namespace, with only loopback.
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

# unshare ignores SIGTERM, so this shell stays to receive it. When it dies, the namespace does too.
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
