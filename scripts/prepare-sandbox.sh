#!/usr/bin/env bash
# Makes bubblewrap work on a GitHub-hosted runner, or says why it cannot. A missing sandbox does not
# fail the job here: Baton reports the limits as unenforced, or holds the step under `strict`.
set -euo pipefail

works() {
  bwrap --unshare-user --unshare-net --unshare-pid --ro-bind / / --proc /proc true
}

give_up() {
  echo "::warning title=Baton has no sandbox::$1"
  exit 0
}

case $SANDBOX in
  true) ;;
  auto)
    asks="^[^#]*(isolation[\"']?: *[\"']?sandbox|network[\"']?: *([^t ]|$))"
    (cd -- "${CHECKOUT:-.}" && grep -rEqs -- "$asks" "${FOLDER:-.baton}") 2>/dev/null || exit 0
    ;;
  *)
    echo "::error::The sandbox input must be auto, true or false."
    exit 2
    ;;
esac

works 2>/dev/null && exit 0

[[ $RUNNER_OS == Linux ]] || give_up "bubblewrap needs Linux."
[[ ${RUNNER_ENVIRONMENT:-} == github-hosted ]] ||
  give_up "Baton does not change a self-hosted runner. Install bubblewrap on it, and allow unprivileged user namespaces."
sudo -n true 2>/dev/null ||
  give_up "This job has no sudo. In a container job, Docker also forbids the namespaces: run on the host."

if ! type -P bwrap >/dev/null; then
  install=(sudo -n apt-get install -qq --yes bubblewrap)
  "${install[@]}" || { sudo -n apt-get update -qq && "${install[@]}"; } ||
    give_up "apt-get could not install bubblewrap."
fi

# Since Ubuntu 24.04, AppArmor keeps user namespaces from ordinary users.
works 2>/dev/null || sudo -n sysctl -qw kernel.apparmor_restrict_unprivileged_userns=0 || true
works || give_up "bubblewrap is installed, but cannot make its namespaces. Its message is in this step's log."
