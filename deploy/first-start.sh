#!/bin/bash
# Runs its arguments. When they start a service on a new home, it also registers the example tasks
# and two conditions.
set -eu

register_examples() {
  for effort in high low; do
    dsh-eval conditions new "dsh-$effort" --harness dsh --model "${DSH_EVAL_EXAMPLE_MODEL:-deepseek-flash}" \
      --effort "$effort" --env DEEPSEEK_API_KEY
  done
  dsh-eval dataset add examples /opt/examples
}

# Copies the service's stdout, and registers the examples once the service accepts connections.
forward_service_output() {
  while IFS= read -r line; do
    printf '%s\n' "$line"
    if [[ $line == "listening on "* ]]; then
      register_examples >/dev/null &
    fi
  done
}

# These flags print and exit. The container would stop before their output was forwarded.
NON_SERVING_FLAGS=' (-h|--help|-V|--version)( |$)'

if [[ ${1:-} == eval-service && ! $* =~ $NON_SERVING_FLAGS && ! -e $DSH_EVAL_HOME/store ]]; then
  exec "$@" > >(forward_service_output)
fi
exec "$@"
