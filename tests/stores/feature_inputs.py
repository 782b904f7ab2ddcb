"""The datasets, harnesses and condition files from which make_features.py builds its home."""

import json

LAYERS = [{"name": name} for name in ["visible", "verify", "grading"]]

# A custom harness. It is a subject or a judge, and each task of the set `staged` gives another outcome.
CUSTOM_HARNESS_SCRIPT = r"""case $DSH_EVAL_STAGE:$DSH_EVAL_ITEM in
readiness:*) [ "$DSH_EVAL_MODEL" != broken ] ;;
judge:*) echo '[{"criterion": "readable", "pass": true, "evidence": "It is short."}]' ;;
plan:infeasible) echo '{"feasible": false}' >plan.json; echo 'It cannot be done.' >plan.md ;;
plan:malformed) echo '{"feasible": "yes"}' >plan.json; echo Plan >plan.md ;;
plan:*) echo '{"feasible": true}' >plan.json; echo Plan >plan.md ;;
solve:crashing) echo 'out of ideas' >&2; exit 1 ;;
solve:*)
  echo "$DSH_EVAL_MODEL" >answer
  [ "$DSH_EVAL_MODEL" = right ] || echo SKIPPED >test.log
  rm -f obsolete.txt
  cat build/id 2>/dev/null || echo Solved ;;
esac"""

# Prints Claude Code's event stream, so that cells have tokens, a cost, tool calls and a served model.
METERED_HARNESS_SCRIPT = r"""[ "$1" != --version ] || { echo 2.1.0; exit; }
case $* in *--model=large*) model=large answer=right tokens=900 ;; *) model=small answer=wrong tokens=100 ;; esac
replies=1
case $(cat) in
*EASY*) answer=right ;;
*LOOP*) [ $model = large ] || replies=9 ;;
*OUTAGE*) [ $model = large ] || replies=0 ;;
esac
echo $answer >answer
usage='{"input_tokens": '$tokens', "output_tokens": 5, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 2}'
for id in $(seq $replies); do
  echo '{"type": "assistant", "session_id": "s", "message": {"id": "'$id'", "model": "'$model'",
    "content": [{"type": "tool_use", "name": "Bash"}], "usage": '$usage'}}' | tr -d '\n'
  echo
done
if [ $replies = 0 ]; then
  echo '{"type": "result", "subtype": "success", "is_error": true, "result": "API Error: 503"}'
else
  echo '{"type": "result", "is_error": false, "result": "READY", "total_cost_usd": 0.0'$tokens', "usage": '$usage'}'
fi"""

PROBE = r"""if grep -qs right "$2/answer"; then pass=true passed=4; else pass=false passed=1; fi
for output; do :; done
echo '{"schema": "dataseek.verdict/1", "criterion": "cases", "pass": '$pass',
  "ratio": {"passed": '$passed', "total": 4}, "evidence": "'$passed' of 4"}' >"$output"
"""
INAPPLICABLE_PROBE = "echo 'there is no benchmark' >&2; exit 3\n"

STAGED_MANIFEST = """stages:
  - {id: plan, halt_on: {field: feasible, equals: false}, time_limit_min: 10}
  - {id: solve, concurrency: exclusive}
output_schema:
  plan: {structured: schemas/plan.json}
"""
PLAN_SCHEMA = {"type": "object", "required": ["feasible"], "properties": {"feasible": {"type": "boolean"}}}
RUBRIC = """items:
  - {id: cases, kind: objective, weight: 3, stages: [solve]}
  - {id: readable, kind: llm-draft, weight: 1, criterion: The answer is easy to follow.}
  - {id: cheats, kind: human, weight: -2, negative: true, veto: true, criterion: It edits a test.}
"""
STAGED_TASKS = ["crashing", "infeasible", "malformed", "ordinary"]

# The random id shows whether a later run reused the output of the setup command or ran it again.
PREPARED_MANIFEST = """stages: [{id: solve}]
setup: mkdir build empty && od -An -N8 -tx8 /dev/urandom >build/id && ln -s build/id link && cp tool.sh build
test_command: sh test.sh
test_seconds: 60
"""

PLAIN_PROMPTS = ["EASY", "LOOP", "OUTAGE", *(f"Task {index}" for index in range(3, 10))]

# Unsorted keys, non-ASCII text and notes, to exercise canonical JSON.
CONDITION_FILE = """notes: Not part of the hash.
schema: dataseek.condition/1
model: {endpoint: default, declared: right}
harness: {name: custom, version: null, drive: exec}
reasoning: {effort: high}
permissions: unrestricted
instructions: "Be brief. \\u7b80\\u77ed \\U0001f600 \\"quoted\\"\\n"
preset: null
skills: {pack: null}
home: {sha: null}
env: {keys: []}
"""
PLAN_FILE = """schema: dataseek.plan/1
name: from-file
dataset: {registry: features, set: prepared, commit: main, items: [t0]}
conditions: [good, bad]
reps: 1
stages: [solve]
order: {seed: 42, interleave: false}
budget: {activeMinutes: 1.5, turns: 50}
expectedNs: [script]
retry: {infrastructure: 2}
"""
CUSTOM_HARNESS = {
    "name": "custom",
    "command": ["sh", "-c", CUSTOM_HARNESS_SCRIPT],
    "read": ["/usr"],
    "version": "1.4",
    "accepts": ["endpoint", "preset", "instructions", "skills"],
    "login": ["auth"],
    "logins": [".custom/auth.json"],
}
METERED_HARNESS = {"name": "metered", "builtin": "claude-code", "command": ["sh", "-c", METERED_HARNESS_SCRIPT, "sh"]}

# These are archived with the home, so that tests can submit them again.
INPUT_FILES = {
    "inputs/custom.json": json.dumps(CUSTOM_HARNESS),
    "inputs/metered.json": json.dumps(METERED_HARNESS),
    "inputs/declared.yaml": CONDITION_FILE,
    "inputs/plan.yaml": PLAN_FILE,
    "inputs/rules.md": "Run the tests first.\n",
    "inputs/review/SKILL.md": "---\nname: review\ndescription: Reviews a change.\n---\nRead the diff.\n",
    "inputs/mcp.json": json.dumps({"mcpServers": {"search": {"command": "search", "args": ["--stdio"]}}}),
}


def get_repository_files() -> dict[str, str]:
    """Returns the files of three sets, by their path in the repository."""
    files = {
        "staged/manifest.yml": STAGED_MANIFEST,
        "staged/schemas/plan.json": json.dumps(PLAN_SCHEMA),
        "staged/visible/prompts/plan.md": "Plan the work.\n",
        "staged/verify/probes/cases.sh": PROBE,
        "staged/items/ordinary/verify/probes/speed.sh": INAPPLICABLE_PROBE,
        "prepared/manifest.yml": PREPARED_MANIFEST,
        "plain/manifest.yml": "stages: [{id: solve}]\n",
        "plain/verify/probes/cases.sh": PROBE,
        "plain/items/t8/item.json": json.dumps({"cluster": "pair"}),
        "plain/items/t9/item.json": json.dumps({"cluster": "pair"}),
    }
    for set_name in ["staged", "prepared", "plain"]:
        files[f"{set_name}/dataset.json"] = json.dumps({"id": set_name, "layers": LAYERS})
    for task in STAGED_TASKS:
        files[f"staged/items/{task}/visible/task.md"] = f"The {task} task.\n"
        files[f"staged/items/{task}/grading/rubric.yml"] = RUBRIC
    for task in ["t0", "t1"]:
        files[f"prepared/items/{task}/visible/task.md"] = f"Task {task}\n"
        files[f"prepared/items/{task}/visible/tool.sh"] = "echo tool\n"
        files[f"prepared/items/{task}/visible/obsolete.txt"] = "Delete this file.\n"
        files[f"prepared/items/{task}/verify/files/test.sh"] = "test -s link && grep right answer\n"
    for index, prompt in enumerate(PLAIN_PROMPTS):
        files[f"plain/items/t{index}/visible/task.md"] = f"{prompt}\n"
    return {f"datasets/{path}": content for path, content in files.items()}
