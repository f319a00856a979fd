secrets:
  - key: SIGNING_KEY
    description: The private SSH key that signs releases, as one line of base64.
