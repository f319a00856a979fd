include:
  # Runs the steps. It has no access token.
  - component: $CI_SERVER_FQDN/GROUP/baton/baton@2
    inputs:
      job: hello
      workflow: hello
      when: manual
      source: $BATON_SOURCE # The git URL that the job installs Baton from.
      push: false
      handoff: true
      # install: claude # For a prompt, with ANTHROPIC_API_KEY as a masked variable.

  # Pushes the work. It runs no step, and accepts only a run with this workflow and these inputs.
  - component: $CI_SERVER_FQDN/GROUP/baton/baton@2
    inputs:
      job: hello-publish
      needs: [hello]
      workflow: hello
      source: $BATON_SOURCE
      only: none
      token: $BATON_WRITE_TOKEN

# Scope BATON_WRITE_TOKEN to this environment, or GitLab gives it to every job.
hello-publish:
  environment: { name: baton-write, action: access }
