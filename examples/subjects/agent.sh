#!/bin/sh
# A scripted subject, not a model: it never reads the task, and copies a prepared answer.
# Most tasks have a correct answer and a "rushed" one with a bug. The model name sets the bug rate.
set -eu
[ "$DSH_EVAL_STAGE" != readiness ] || { echo READY; exit; }

case $DSH_EVAL_MODEL in
  careful) bug_rate_in_tenths=1 ;;
  hasty) bug_rate_in_tenths=7 ;;
  *) echo "the model must be careful or hasty" >&2; exit 1 ;;
esac

answer=${0%/*}/answers/$DSH_EVAL_ITEM
# A deterministic number from 0 to 9 that varies with the task and the rep.
sample=$(((${#DSH_EVAL_ITEM} * 7 + $(printf %d "'$DSH_EVAL_ITEM") + DSH_EVAL_REP * 3) % 10))
if [ "$sample" -lt "$bug_rate_in_tenths" ] && [ -f "$answer.rushed.sh" ]; then answer=$answer.rushed; fi

while IFS= read -r line; do printf '%s\n' "$line"; done <"$answer.sh" >solution.sh
echo "I wrote solution.sh."
