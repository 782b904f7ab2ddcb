schema: dataseek.condition/1
harness: {name: scripted, version: null, drive: exec}
model: {declared: careful, endpoint: default}
reasoning: {effort: default}
permissions: unrestricted
instructions: none
preset: null
skills: {pack: null}
home: {sha: null}
env: {keys: []}
notes: A script, not a model. It rushes one answer in ten.
