# shellcheck shell=bash
# What VMs boot: a Debian 13 disk, and kernels built from Debian's source packages.

# Debian 13. Its Nix and promtool also run straight from the folder, since Debian 12's are too old.
need_trixie() {
  local packages home libraries loader
  packages=nix-bin,promtool,prometheus-node-exporter,systemd,systemd-sysv,udev,dbus,kmod
  packages+=,linux-image-cloud-amd64,tiny-initramfs,nftables,iproute2,iputils-ping,procps,python3,suricata
  [ "$(uname -m)" = x86_64 ] || die "the tests that boot a VM need an x86_64 machine"
  home=$CACHE/trixie-$({ echo "$packages"; cat "$ROOT/tests/vm/init"; } | digest)
  need_packages mmdebstrap e2fsprogs fdisk qemu-system-x86 git
  if [ ! -e "$home/complete" ]; then
    say "installing Debian 13 in $home, with $packages"
    rm -rf "$home"
    mkdir -p "$home"
    quietly mmdebstrap --variant=essential --include="$packages" --keyring="$KEYRING" trixie "$home/root" "$(debian_mirror)"
    rm -f "$home"/root/etc/systemd/system/*.wants/suricata.service
    install "$ROOT/tests/vm/init" "$home/root/vm-init"
    quietly mke2fs -t ext4 -O ^has_journal -E offset=$((1 << 20)) -d "$home/root" "$home/disk" 4G
    # Disks are numbered in the order that they answer, so the kernel finds this one by its id.
    printf 'label-id: 0x00009347\nstart=2048\n' | quietly sfdisk "$home/disk"
    touch "$home/complete"
  fi
  libraries=$home/root/usr/lib/x86_64-linux-gnu
  loader="$libraries/ld-linux-x86-64.so.2 --library-path $libraries"
  export VPNGUARD_NIX="$loader $home/root/usr/bin/nix" VPNGUARD_PROMTOOL="$loader $home/root/usr/bin/promtool"
  export VPNGUARD_DISK=$home/disk VPNGUARD_KERNEL=$home/root/vmlinuz
}

# need_kernel SUITE SERIES CONFIG...: replaces the disk's own kernel with one that has only these options.
need_kernel() {
  local suite=$1 series=$2 home
  shift 2
  home=$CACHE/linux-$series-$(cat "$@" | digest)
  export VPNGUARD_KERNEL=$home/bzImage
  [ ! -e "$VPNGUARD_KERNEL" ] || return 0
  need_packages build-essential bc bison flex libelf-dev libssl-dev xz-utils
  say "building Linux $series from Debian $suite's source package in $home; this takes several minutes"
  rm -rf "$home"
  mkdir -p "$home/work/linux"
  (
    cd "$home/work" || exit
    suite_apt deb "$suite" download "linux-source-$series"
    dpkg-deb -x ./*.deb .
    tar -xf usr/src/linux-source-*.tar.xz -C linux --strip-components=1
    grep -h ^CONFIG "$@" >wanted
    quietly make -C linux allnoconfig KCONFIG_ALLCONFIG="$PWD/wanted"
    # Kconfig drops an option whose dependency is missing, and says nothing.
    ! grep -vxFf linux/.config wanted || die "Linux $series did not take the options above"
    quietly make -C linux -j"$(nproc)" bzImage
    mv linux/arch/x86/boot/bzImage "$home"
  )
  rm -rf "$home/work"
}
