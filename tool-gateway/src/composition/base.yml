# The layer that every profile starts from.
- insert:
    - id: eval
      name: '@khorsheed/dsh-eval'
    - id: preset-eval
      name: '@deepseek-ai/dsh-agent-preset'
      config:
        id: eval
        plugins:
          - {id: eval-tool, name: '@khorsheed/dsh-eval-tool', config: {tools: all}}
    - id: preset-evolve
      name: '@deepseek-ai/dsh-agent-preset'
      config:
        id: evolve
        plugins:
          - {id: evolve, name: plugin-evolve}
