# Gives the service this machine's Docker engine, for plans with a unit. Plans without one are then refused.
#
#   DOCKER_GID=$(stat -c %g /var/run/docker.sock) DSH_EVAL_ALLOW_IMAGE=my-image \
#     docker compose -f compose.yaml -f compose.docker.yaml up -d
services:
  service:
    environment:
      DSH_EVAL_EXECUTOR: docker
      DSH_EVAL_ALLOW_IMAGE: ${DSH_EVAL_ALLOW_IMAGE:?name the images that plans may use}
      DSH_EVAL_ALLOW_NETWORK:
      DSH_EVAL_ALLOW_USER:
      DSH_EVAL_ALLOW_EGRESS_CHECK:
      DSH_EVAL_MAX_UNITS:
    group_add: ["${DOCKER_GID:?give the group of the engine's socket}"]
    volumes:
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
