# A tag publishes binaries and, if the variable IMAGE names a repository in a registry, images.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  binaries:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-22.04, name: linux-amd64}
          - {runner: ubuntu-22.04-arm, name: linux-arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install 1.100 --profile minimal && rustup default 1.100
      - run: cargo build --release --locked
      - run: tar -czf "dsh-eval-${{ matrix.name }}.tar.gz" LICENSE -C target/release dsh-eval eval-service tool-gateway
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.name }}
          path: dsh-eval-*.tar.gz

  publish:
    needs: binaries
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - run: sha256sum ./*.tar.gz >SHA256SUMS && gh release create "$GITHUB_REF_NAME" --generate-notes ./*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}

  images:
    needs: binaries
    if: vars.IMAGE != ''
    runs-on: ubuntu-24.04
    env:
      IMAGE: ${{ vars.IMAGE }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          name: linux-amd64
      - run: mkdir deploy/prebuilt && tar -xzf dsh-eval-linux-amd64.tar.gz -C deploy/prebuilt dsh-eval
      - run: docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
      - run: |
          for target in runtime with-dsh; do
            docker build -f deploy/Dockerfile --build-arg BINARIES=prebuilt --target "$target" \
              --tag "$IMAGE:$GITHUB_REF_NAME-$target" --push .
          done
