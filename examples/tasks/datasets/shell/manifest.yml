suite_id: shell
stages:
  - id: solve
