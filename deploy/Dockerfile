# Build it from the repository's root, with BuildKit:  docker build -f deploy/Dockerfile --target runtime .
ARG BUILD_IMAGE=rust:1.100-bookworm
ARG BASE_IMAGE=debian:bookworm-slim
# "prebuilt" takes deploy/prebuilt/dsh-eval instead of compiling, and any wheels in that directory.
ARG BINARIES=compiled

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin dsh-eval

FROM scratch AS compiled
COPY --from=build /source/target/release/dsh-eval /

FROM scratch AS prebuilt
COPY deploy/prebuilt/ /

FROM ${BINARIES} AS binaries

FROM ${BASE_IMAGE} AS runtime
# git fetches datasets. HTTPS, for git and for chat models, needs the certificate authorities.
RUN { command -v git && test -s /etc/ssl/certs/ca-certificates.crt; } \
    || { apt-get update && apt-get install -y --no-install-recommends ca-certificates git && rm -r /var/lib/apt/lists; }
# One binary implements all three programs, and selects one by its own name.
COPY --from=binaries /dsh-eval /usr/local/bin/
RUN ln -s dsh-eval /usr/local/bin/eval-service && ln -s dsh-eval /usr/local/bin/tool-gateway \
    && useradd --uid 10001 --user-group --home-dir /state eval \
    && install -d -o eval -g eval /state /tokens \
    && git config --system safe.directory '*'
ENV DSH_EVAL_HOME=/state/home
USER 10001:10001
WORKDIR /state
CMD ["eval-service", "--help"]

# Adds DeepSeek Harness, the example tasks and two conditions.
FROM runtime AS with-dsh
ARG DSH_VERSION=0.2.1rc2
ARG PIP_NO_INDEX=0
USER root
RUN python3 -c 'import ensurepip' || { apt-get update && apt-get install -y --no-install-recommends python3-venv && rm -r /var/lib/apt/lists; }
RUN --mount=from=binaries,target=/wheels python3 -m venv /opt/dsh \
    && /opt/dsh/bin/pip install --no-cache-dir --find-links /wheels "deepseek-harness-runtime-bin==${DSH_VERSION}"
COPY examples/tasks /opt/examples
COPY deploy/first-start.sh /usr/local/bin/
RUN cd /opt/examples && git init -q -b main && git add -A \
    && git -c user.name=dsh-eval -c user.email= commit -q -m "Add the example tasks"
ENV PATH=/usr/local/bin:/usr/bin:/bin:/opt/dsh/bin
USER 10001:10001
ENTRYPOINT ["first-start.sh"]
CMD ["eval-service", "--help"]
