# Lints and tests every change. A tag such as v0.2.0 also publishes images, binaries and the chart.
name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  # In full, as the image of the job `binary` names it. To rustup, "1.95" is another toolchain, which the image lacks.
  RUSTUP_TOOLCHAIN: "1.95.0"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - name: Allow the user namespaces that some tests use
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: scripts/lint
      - run: scripts/test

  cluster:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        # The last release is built from the history.
        with: {persist-credentials: false, fetch-depth: 0}
      - name: Run the Dockerfile's image on kind
        run: |
          export KUBECONFIG=$RUNNER_TEMP/kubeconfig
          kind create cluster --wait 5m
          scripts/cluster/last-release
          for source in target/last-release .; do
            image=ratelimitd:$(sed -n 's/^version = "\(.*\)"$/\1/p' "$source/Cargo.toml")
            docker build --tag "$image" "$source"
            kind load docker-image "$image"
          done
          # The binary may need the image's C library, which is newer than the runner's.
          printf '#!/bin/sh\nexec docker run --rm --volume "%s:/src:ro" --workdir /src %s "$@"\n' "$PWD" "$image" >"$RUNNER_TEMP/ratelimitd"
          chmod +x "$RUNNER_TEMP/ratelimitd"
          scripts/test-cluster --binary "$RUNNER_TEMP/ratelimitd"

  names:
    if: github.ref_type == 'tag'
    needs: test
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - id: names
        run: |
          version=${GITHUB_REF_NAME#v}
          if ! grep --quiet --line-regexp --fixed-strings "version = \"$version\"" Cargo.toml; then
            echo "::error::the tag $GITHUB_REF_NAME is not the version in Cargo.toml"
            exit 1
          fi
          echo "version=$version" >>"$GITHUB_OUTPUT"
          # An image's name must be in lower case.
          echo "image=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"

  image:
    needs: names
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read, packages: write}
    env:
      IMAGE: ${{ needs.names.outputs.image }}:${{ needs.names.outputs.version }}-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      # The label ties the package to this repository.
      - run: >-
          docker build --tag "$IMAGE" --build-arg "SOURCE_COMMIT=$GITHUB_SHA"
          --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
      - run: docker run --rm --network none "$IMAGE" check config
      - env: {TOKEN: "${{ github.token }}"}
        run: |
          docker login "${IMAGE%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$IMAGE"

  binary:
    needs: names
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    # A binary needs a C library at least as new as the one that it was built with.
    container: rust:1.95.0-bookworm
    env:
      ARCHIVE: ratelimitd-${{ needs.names.outputs.version }}-linux-${{ matrix.arch }}.tar.gz
      SOURCE_COMMIT: ${{ github.sha }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - run: |
          cargo build --profile dist --locked
          strip target/dist/ratelimitd
          tar --create --gzip --file "$ARCHIVE" --directory target/dist ratelimitd
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ matrix.arch }}
          path: ${{ env.ARCHIVE }}
          if-no-files-found: error

  release:
    needs: [names, image, binary]
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    env:
      IMAGE: ${{ needs.names.outputs.image }}
      VERSION: ${{ needs.names.outputs.version }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with: {path: release, merge-multiple: true}
      - name: Publish one image for both architectures
        run: |
          docker login "${IMAGE%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION"-{amd64,arm64}
      - name: Publish the chart, with that image as its default
        run: |
          sed --in-place "s|^  repository: .*|  repository: $IMAGE|" deploy/helm/ratelimitd/values.yaml
          helm package deploy/helm/ratelimitd --version "$VERSION" --app-version "$VERSION" --destination release
          helm registry login "${IMAGE%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "release/ratelimitd-$VERSION.tgz" "oci://$IMAGE/charts"
      - name: Publish the binaries
        working-directory: release
        run: |
          sha256sum -- * | tee ../SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes -- * ../SHA256SUMS
