name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: python:3.11-bookworm # The tests run Debian 12's Slurm, Ceph and Podman.
      options: --privileged --init # They also mount images.
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 0 # The tests install earlier releases from the history.
      - run: .ci/run

  # GitHub's Macs cannot run containers, so a Linux job builds the image for them.
  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: pipx install .
      - run: sifkit build recipes/examples/demo/sifkit.yaml --site dtu -o env.sif
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: image
          path: env.sif
          retention-days: 1

  macos:
    needs: image
    runs-on: macos-15 # Apple silicon.
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: image
      - run: pipx install . --pip-args="--only-binary=:all:"
      - name: Run the commands that need no container and no store
        run: |
          for command in inspect check verify sbom cite; do sifkit "$command" env.sif; done
          sifkit diff env.sif env.sif
          sifkit job env.sif --site dtu -- python train.py
          sifkit sites
          sifkit launcher -o hpcrun
          sifkit pack docs -o docs.sqsh
      - name: Check that a build asks for an engine
        run: sifkit build recipes/examples/demo/sifkit.yaml 2>&1 | grep "Podman or Colima"

  windows:
    runs-on: windows-2025
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: pipx install .
      - run: (sifkit sites 2>&1 || true) | grep "WSL 2"
        shell: bash
