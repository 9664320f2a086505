name: Release

on:
  push:
    branches: [main] # A rehearsal: everything but the last step.
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Let the runtime use namespaces, for the image's smoke tests
        run: sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0
      - run: make dist
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: ls dist/sifkit-"${GITHUB_REF_NAME#v}"-*.whl
      - run: sha256sum -- *.whl hpcrun sifkit.sif | tee SHA256SUMS "$GITHUB_STEP_SUMMARY"
        working-directory: dist
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: dist
          path: dist
          if-no-files-found: error
          retention-days: 7

  # Apart from the build, so that no dependency's code runs with the right to write.
  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: dist
      - run: gh release create "$GITHUB_REF_NAME" --generate-notes -- *.whl hpcrun sifkit.sif SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
