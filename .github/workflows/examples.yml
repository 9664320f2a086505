name: Examples

on:
  push:
    branches: [main] # Tags can restore only the caches of the default branch.
    tags: ["v*"]
  pull_request:
    paths: [recipes/**, .github/actions/**, .github/workflows/examples.yml]

permissions:
  contents: read

jobs:
  image:
    name: ${{ matrix.example.name }} for ${{ matrix.site }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        site: [lumi, mn5, dtu, nef, abaca]
        example:
          - {name: science, file: environment.yml}
          - {name: demo, file: sifkit.yaml}
          - {name: pytorch, file: sifkit.yaml}
          - {name: jax, file: sifkit.yaml}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/publish
        with:
          spec: recipes/examples/${{ matrix.example.name }}/${{ matrix.example.file }}
          site: ${{ matrix.site }}
          locked: false # The examples are resolved afresh, as a new user's would be.
          destination: ${{ vars.IMAGE_STORE && format('{0}/{1}', vars.IMAGE_STORE, matrix.example.name) }}
          access-key: ${{ github.ref_type == 'tag' && secrets.LUMIO_S3_ACCESS || '' }}
          secret-key: ${{ github.ref_type == 'tag' && secrets.LUMIO_S3_SECRET || '' }}
