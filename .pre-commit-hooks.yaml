# Deleting a notebook breaks a workflow too, so both hooks run whatever has changed.
- id: nbp-validate
  name: nbp validate
  description: Checks the workflows and their code, with a copy of nbp that pre-commit installs.
  entry: nbp validate
  language: python
  pass_filenames: false
  always_run: true
- id: nbp-validate-system
  name: nbp validate
  description: Checks the workflows and their code, with the nbp on PATH.
  entry: nbp validate
  language: system
  pass_filenames: false
  always_run: true
