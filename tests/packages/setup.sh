# shellcheck shell=bash
# What the packages' build steps are given in place of nixpkgs' tools and sources.

# nixpkgs' default, which compiles the eBPF programs that ship.
export VPNGUARD_CLANG_MAJOR=21

# It runs on the libraries of the Debian 13 disk.
need_shipped_clang() {
  local major=$VPNGUARD_CLANG_MAJOR package
  export VPNGUARD_CLANG=$CACHE/clang-$major
  [ ! -e "$VPNGUARD_CLANG/complete" ] || return 0
  say "unpacking clang $major from Debian trixie-backports in $VPNGUARD_CLANG"
  rm -rf "$VPNGUARD_CLANG"
  mkdir -p "$VPNGUARD_CLANG"
  (
    cd "$VPNGUARD_CLANG" || exit
    suite_apt deb trixie-backports download "clang-$major" "libclang-cpp$major" "libllvm$major" "libclang-common-$major-dev"
    suite_apt deb trixie download libz3-4 libedit2 libxml2
    for package in ./*.deb; do dpkg-deb -x "$package" .; done
    rm ./*.deb
    touch complete
  )
}

need_crate_sources() {
  export VPNGUARD_CRATES
  VPNGUARD_CRATES=$CACHE/crates-$(digest <"$ROOT/pkgs/Cargo.lock")
  [ ! -e "$VPNGUARD_CRATES/.complete" ] || return 0
  quietly cargo vendor --locked --respect-source-config --manifest-path "$ROOT/pkgs/Cargo.toml" "$VPNGUARD_CRATES"
  touch "$VPNGUARD_CRATES/.complete"
}

# For harness.derivations.
need_package_builds() {
  need_root "building the packages"
  need_packages age bubblewrap conntrack file gawk libbpf-dev sqlite3 wireguard-tools xz-utils
  need_trixie
  need_shipped_clang
  need_crate_sources
}

# For the kernel's selftests, and nixpkgs' configuration of it.
need_linux_source() {
  local home=$CACHE/linux-source-6.12
  export VPNGUARD_LINUX_SOURCE=$home/usr/src/linux-source-6.12.tar.xz
  [ ! -e "$home/complete" ] || return 0
  say "fetching Linux 6.12 from Debian trixie into $home"
  rm -rf "$home"
  mkdir -p "$home"
  (cd "$home" && suite_apt deb trixie download linux-source-6.12 && dpkg-deb -x ./*.deb . && rm ./*.deb && touch complete)
}
