#!/usr/bin/env bash
# Makes bubblewrap work on a GitHub-hosted runner, or logs why it cannot, without failing the job.
# Baton then tries Landlock, and holds a step that needs what neither can enforce.
set -euo pipefail

works() {
  bwrap --unshare-user --unshare-net --unshare-pid --ro-bind / / --proc /proc true
}

leave() {
  echo "$1"
  exit 0
}

give_up() {
  leave "::warning title=Baton cannot use bubblewrap::$1"
}

case $SANDBOX in
  true) ;;
  auto)
    # Any prompt counts: prompts are sandboxed by default in a run that outsiders can start, which
    # this job may be continuing, and Codex's own sandbox needs the same namespaces.
    key="[\"']? *: *"
    asks="^[^#]*(isolation${key}[\"']?sandbox|network${key}([^t ]|$)|prompt(_file)?${key})"
    (cd -- "${CHECKOUT:-.}" && grep -rEqs -- "$asks" "${FOLDER:-.baton}") 2>/dev/null || exit 0
    ;;
  *)
    echo "::error::The sandbox input must be auto, true or false."
    exit 2
    ;;
esac

works 2>/dev/null && exit 0

[[ $RUNNER_OS == Linux ]] || leave "The sandbox needs Linux."
[[ ${RUNNER_ENVIRONMENT:-} == github-hosted ]] ||
  leave "Baton does not change a self-hosted runner. Install bubblewrap on it, and allow unprivileged user namespaces."
sudo -n true 2>/dev/null ||
  leave "This job has no sudo, as in a container. Baton will try Landlock."

if ! type -P bwrap >/dev/null; then
  install=(sudo -n apt-get install -qq --yes bubblewrap)
  "${install[@]}" || { sudo -n apt-get update -qq && "${install[@]}"; } ||
    give_up "apt-get could not install bubblewrap."
fi

# Since Ubuntu 24.04, AppArmor denies user namespaces to ordinary users.
works 2>/dev/null || sudo -n sysctl -qw kernel.apparmor_restrict_unprivileged_userns=0 || true
works || give_up "bubblewrap is installed, but cannot make its namespaces. Its message is in this step's log."
