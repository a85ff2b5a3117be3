name: Prepare for Nix
description: Makes room on the runner, opens KVM to the builders, and installs Nix.

runs:
  using: composite
  steps:
    # A runner promises 14 GB, which the kernel's build alone outgrows.
    - name: Remove toolchains that the runner comes with
      shell: bash
      run: |
        sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /usr/share/swift /opt/hostedtoolcache
        sudo docker image prune --all --force
        df -h /

    - name: Open KVM
      shell: bash
      run: |
        echo 'KERNEL=="kvm", MODE="0666"' | sudo tee /etc/udev/rules.d/99-kvm.rules
        sudo udevadm control --reload-rules
        sudo udevadm trigger --settle --name-match=kvm
        test -w /dev/kvm

    - uses: cachix/install-nix-action@v31
      with:
        extra_nix_config: |
          system-features = big-parallel kvm nixos-test
