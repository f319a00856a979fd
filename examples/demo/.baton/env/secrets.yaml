secrets:
  - key: SIGNING_KEY
    description: Signs a release. For the demo, any text of 8 characters or more will do.
