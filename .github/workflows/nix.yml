# What needs nixpkgs' binary cache. `.ci/run` does the rest.
name: Nix

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

# A run on main is left to finish, since it may be hours into a kernel that later runs will use.
concurrency:
  group: nix-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  KERNEL: .#nixosConfigurations.containers.config.boot.kernelPackages.kernel

jobs:
  # The patched kernel is in no binary cache. It gets a job's whole time, and is kept until its inputs change.
  kernel:
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    outputs:
      key: ${{ steps.name.outputs.key }}
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/nix
      - id: name
        run: |
          derivation=$(nix eval --raw "$KERNEL.drvPath")
          echo "key=${derivation##*/}" >>"$GITHUB_OUTPUT"
      - id: kept
        uses: actions/cache@v4
        with:
          key: ${{ steps.name.outputs.key }}
          path: ~/kernel
          lookup-only: true
      - if: steps.kept.outputs.cache-hit != 'true'
        run: |
          nix build --print-build-logs --no-link "$KERNEL^*"
          nix copy --to "file://$HOME/kernel?compression=zstd" "$KERNEL^*"

  stock:
    name: ${{ matrix.host }} images
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        host: [gateway, monitor]
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/nix
      - run: nix build --print-build-logs --max-jobs 1 .#packages.x86_64-linux.${{ matrix.host }}-{iso,qcow2}

  patched:
    name: ${{ matrix.name }}
    needs: kernel
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: flake check
            command: flake check --keep-going
          - name: containers images
            command: build .#packages.x86_64-linux.containers-{iso,qcow2}
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/nix
      - uses: actions/cache/restore@v4
        with:
          key: ${{ needs.kernel.outputs.key }}
          path: ~/kernel
          fail-on-cache-miss: true
      - run: |
          nix copy --all --no-check-sigs --from "file://$HOME/kernel"
          rm -rf ~/kernel
      # One at a time, since a test's machines fill the runner's cores and memory.
      - run: nix ${{ matrix.command }} --print-build-logs --max-jobs 1
