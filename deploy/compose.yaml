# The service and the gateway. Both ports are published on loopback only, because they do not use TLS.
name: dsh-eval

x-program: &program
  image: ${DSH_EVAL_IMAGE:-dsh-eval:local}
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-checks: &checks
  interval: 5s
  timeout: 5s
  start_period: 10s

services:
  service:
    <<: *program
    build: &build
      context: ..
      dockerfile: deploy/Dockerfile
      target: ${DSH_EVAL_TARGET:-with-dsh}
    command:
      - eval-service
      - --listen=0.0.0.0:3180
      - --allow-plaintext
      - --allow-host=service
      - --share-agent-token=/tokens/agent.token
    environment:
      DSH_EVAL_PUBLIC_URL: http://127.0.0.1:${DSH_EVAL_PORT:-3180}
      # Each of these variables is passed to the container if it is set.
      DSH_EVAL_LOG_FORMAT:
      DSH_EVAL_EXAMPLE_MODEL:
      DEEPSEEK_API_KEY:
      ANTHROPIC_API_KEY:
      OPENAI_API_KEY:
      KIMI_API_KEY:
    ports: ["127.0.0.1:${DSH_EVAL_PORT:-3180}:3180"]
    volumes:
      - state:/state
      - tokens:/tokens
      - ${DSH_EVAL_DATASETS:-./datasets}:/datasets:ro
    tmpfs: [/tmp]
    # Must exceed the service's drain timeout for running cells (8 seconds).
    stop_grace_period: 30s
    healthcheck:
      <<: *checks
      test: [CMD, eval-service, --check-health, "http://127.0.0.1:3180"]

  # It starts pending, and lists the tools whenever the service is healthy.
  gateway:
    <<: *program
    # Both containers use the same image, which is built once.
    build: *build
    command: [tool-gateway, "--listen=0.0.0.0:3181", --allow-plaintext, "--service=http://service:3180", --profile=/profile]
    environment:
      DSH_EVAL_AGENT_TOKEN_FILE: /tokens/agent.token
      DSH_EVAL_LOG_FORMAT:
    ports: ["127.0.0.1:${DSH_EVAL_GATEWAY_PORT:-3181}:3181"]
    volumes:
      - evolved:/state
      - tokens:/tokens:ro
      - ./profile:/profile:ro
    healthcheck:
      <<: *checks
      test: [CMD, tool-gateway, --check-health, "http://127.0.0.1:3181"]

volumes:
  state:
  tokens:
  evolved:
