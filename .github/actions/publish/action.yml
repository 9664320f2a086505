name: Build and publish a sifkit image
description: >-
  Builds one site's image, checks that it fits the site and runs its smoke tests.
  On a Git tag, pushes it to LUMI-O or another S3 store.

inputs:
  spec:
    description: The environment file or sifkit.yaml. Its locks lie beside it.
    required: true
  site:
    description: A site's name or recipe file.
    required: true
  destination:
    description: >-
      lumio://PROJECT/BUCKET/NAME or s3://BUCKET/NAME; the Git tag is added to it.
      Without one, nothing is pushed.
    default: ""
  access-key:
    description: The store's access key.
    default: ""
  secret-key:
    description: The store's secret key.
    default: ""
  endpoint:
    description: The server behind an s3:// destination.
    default: ""
  public:
    description: Let anyone read the image.
    default: "false"
  locked:
    description: Fail if the lock is missing or stale, rather than resolve anew.
    default: "true"
  cache-size:
    description: How much of the cache to keep for the next run.
    default: 5GB

outputs:
  image:
    description: The path of the image, for later steps.
    value: ${{ steps.build.outputs.image }}

# Inputs reach the shell as variables, never as text of the script.
runs:
  using: composite
  steps:
    - name: Make room for a GPU image, and let the runtime use namespaces
      if: runner.environment == 'github-hosted'
      shell: bash
      run: |
        sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/share/swift \
          /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
        sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0

    - name: Install the sifkit that this action came with
      id: install
      shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/sifkit"
        "$RUNNER_TEMP/sifkit/bin/pip" install --quiet "$(realpath "$GITHUB_ACTION_PATH/../../..")[docker]"
        mkdir -p "$RUNNER_TEMP/sifkit-bin"
        ln -sf "$RUNNER_TEMP"/sifkit/bin/{sifkit,hpcrun} "$RUNNER_TEMP/sifkit-bin"
        echo "$RUNNER_TEMP/sifkit-bin" >> "$GITHUB_PATH"
        echo "SIFKIT_CACHE_DIR=$RUNNER_TEMP/sifkit-cache" >> "$GITHUB_ENV"
        "$RUNNER_TEMP/sifkit-bin/sifkit" runtime install

    - name: Keep packed packages between runs
      uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: |
          ${{ runner.temp }}/sifkit-cache/segments
          ${{ runner.temp }}/sifkit-cache/memos
        key: sifkit-${{ inputs.site }}-${{ inputs.spec }}-${{ hashFiles(inputs.spec, format('**/*.{0}.lock', inputs.site)) }}
        restore-keys: |
          sifkit-${{ inputs.site }}-${{ inputs.spec }}-
          sifkit-${{ inputs.site }}-

    - name: Build, check fit and run smoke tests
      id: build
      shell: bash
      env:
        SPEC: ${{ inputs.spec }}
        SITE: ${{ inputs.site }}
        LOCKED: ${{ inputs.locked != 'false' && '--locked' || '' }}
      run: |
        image=$RUNNER_TEMP/image.sif
        built=$(sifkit build --site "$SITE" -o "$image" --require-tests ${LOCKED:+"$LOCKED"} -- "$SPEC")
        echo "image=$image" >> "$GITHUB_OUTPUT"
        printf '### %s for %s\n\nSHA-256 %s\n' "$SPEC" "$SITE" "${built%% *}" >> "$GITHUB_STEP_SUMMARY"

    - name: Trim the cache
      id: trim
      shell: bash
      env:
        CACHE_SIZE: ${{ inputs.cache-size }}
      run: |
        rm -rf "$RUNNER_TEMP"/sifkit-cache/{downloads,conda,uv}  # Not kept, so they must not count.
        sifkit cache prune --max-size "$CACHE_SIZE"

    # The only step that is given the keys. A pull request's ref is never a tag.
    - name: Push
      id: push
      if: github.ref_type == 'tag' && inputs.destination != ''
      shell: bash
      env:
        IMAGE: ${{ steps.build.outputs.image }}
        DESTINATION: ${{ inputs.destination }}:${{ github.ref_name }}
        PUBLIC: ${{ inputs.public == 'true' && '--public' || '' }}
        AWS_ACCESS_KEY_ID: ${{ inputs.access-key }}
        AWS_SECRET_ACCESS_KEY: ${{ inputs.secret-key }}
        AWS_ENDPOINT_URL: ${{ inputs.endpoint }}
      run: |
        commands=$(sifkit push ${PUBLIC:+"$PUBLIC"} -- "$IMAGE" "$DESTINATION")
        printf '\n~~~sh\n%s\n~~~\n' "$commands" | tee -a "$GITHUB_STEP_SUMMARY"
