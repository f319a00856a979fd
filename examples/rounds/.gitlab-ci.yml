variables:
  GOAL:
    description: What to build, on one line.
    value: ""

include:
  # Runs the agents and the code that they write. It has no access token.
  - component: $CI_SERVER_FQDN/GROUP/baton/baton@2
    inputs:
      job: agent
      stage: build
      rules: [{ if: $GOAL }]
      timeout: 135m
      script-timeout: 130m
      max-duration: 125m
      expand-variables: true
      workflow: rounds
      input: goal=$GOAL
      install: claude
      push: false

  # Pushes the branches, even if the run failed. It runs no step.
  - component: $CI_SERVER_FQDN/GROUP/baton/baton@2
    inputs:
      job: publish
      stage: deploy
      rules: [{ if: $GOAL }]
      when: always
      # Repeat the workflow and inputs, so that this job accepts no other run from the agent's job.
      expand-variables: true
      workflow: rounds
      input: goal=$GOAL
      only: none
      token: $BATON_WRITE_TOKEN

# Each secret is scoped to one of these environments.
agent:
  environment: { name: baton-agent, action: access }

publish:
  environment: { name: baton-write, action: access }
