# shellcheck shell=bash
# Kernels built from Debian's source packages, to replace the disk's own.

lab_options() { grep -h ^CONFIG "$ROOT"/tests/vm/{base,hooks,lab,containers}.config "$ROOT/kernel/config"; }

# The hooks alone, which build in half the time.
small_options() { grep -h ^CONFIG "$ROOT"/tests/vm/{base,hooks}.config "$ROOT/kernel/config" | grep -vE 'BPF_LSM|BTF|NETFILTER|CONNTRACK'; }

without_hooks() { grep -v CGROUP_BPF_SYSCALL; }

# unpack_linux SUITE SERIES: into ./linux.
unpack_linux() {
  need_packages build-essential bc bison flex libelf-dev libssl-dev pahole xz-utils
  suite_apt deb "$1" download "linux-source-$2"
  dpkg-deb -x ./*.deb .
  mkdir linux
  tar -xf usr/src/linux-source-*.tar.xz -C linux --strip-components=1
}

apply_patch() {
  quietly patch -d linux -p1 -i "$1" || die "$1 does not apply to Linux $(make -s -C linux kernelversion); rebase the series"
}

# configure_linux FILE: with only the options in it.
configure_linux() {
  quietly make -C linux allnoconfig KCONFIG_ALLCONFIG="$1"
  # Kconfig drops an option whose dependency is missing, and says nothing.
  ! grep -vxFf linux/.config "$1" || die "Linux did not take the options above"
}

# build_kernel HOME SUITE SERIES OPTIONS [PATCH...]
build_kernel() (
  local home=$1 patch
  say "building Linux $3 from Debian $2's source package in $home; this takes several minutes"
  rm -rf "$home"
  mkdir -p "$home/work"
  cd "$home/work" || exit
  unpack_linux "$2" "$3"
  for patch in "${@:5}"; do apply_patch "$patch"; done
  echo "$4" >options
  configure_linux "$PWD/options"
  quietly make -C linux -j"$(nproc)" bzImage
  [ $# = 4 ] || keep_series_tools "$home"
  mv linux/arch/x86/boot/bzImage "$home"
  rm -rf "$home/work"
)

# The series' selftests, and checkpatch.
keep_series_tools() {
  need_packages clang libbpf-dev pkg-config
  mkdir "$1"/{selftests,scripts}
  quietly make -C linux headers
  quietly make -C linux/tools/testing/selftests/cgroup_syscall -j"$(nproc)" OUTPUT="$1/selftests"
  cp linux/scripts/{checkpatch.pl,spelling.txt,const_structs.checkpatch} "$1/scripts"
}

# need_kernel SUITE SERIES CONFIG...
need_kernel() {
  local options
  options=$(grep -h ^CONFIG "${@:3}")
  export VPNGUARD_KERNEL
  VPNGUARD_KERNEL=$CACHE/linux-$2-$(digest <<<"$options")/bzImage
  [ -e "$VPNGUARD_KERNEL" ] || build_kernel "${VPNGUARD_KERNEL%/*}" "$1" "$2" "$options"
}

# need_patched_kernel CONFIG...: with this checkout's series, or the one in the folder $PATCHES.
need_patched_kernel() {
  local options patches=("${PATCHES:-$ROOT/kernel/patches}"/*.patch)
  options=$(grep -h ^CONFIG "$@")
  export VPNGUARD_KERNEL
  VPNGUARD_KERNEL=$CACHE/linux-6.12-$(cat - "${patches[@]}" <<<"$options" | digest)/bzImage
  [ -e "$VPNGUARD_KERNEL" ] || build_kernel "${VPNGUARD_KERNEL%/*}" trixie 6.12 "$options" "${patches[@]}"
}

# The series of nixpkgs' default kernel, which the gateway and the monitor ship.
export VPNGUARD_SHIPPED_SERIES=6.18

# Reads kernel packages' names, and prints the last release of that series, or else of the nearest newer one.
nearest_release() {
  local releases series
  releases=$({ sed -nE 's/^linux-image-([0-9.]+\+deb[0-9]+-amd64)$/\1/p'; echo "$VPNGUARD_SHIPPED_SERIES"; } |
    sort -V | sed "0,/^$VPNGUARD_SHIPPED_SERIES\$/d")
  series=$(sed -nE '1s/^([0-9]+\.[0-9]+).*/\1/p' <<<"$releases")
  grep "^${series}[.+]" <<<"$releases" | tail -n 1
}

# Debian's generic build of it, unpacked: boot/vmlinuz-* and lib/modules/*. Its disk drivers are modules.
need_shipped_kernel() {
  export VPNGUARD_SHIPPED_KERNEL=$CACHE/linux-$VPNGUARD_SHIPPED_SERIES-generic
  need_packages kmod
  [ -e "$VPNGUARD_SHIPPED_KERNEL/complete" ] || unpack_shipped_kernel "$VPNGUARD_SHIPPED_KERNEL"
}

unpack_shipped_kernel() (
  local names release package packages
  names=$(suite_names trixie-backports linux-)
  release=$(nearest_release <<<"$names") || die "Debian trixie-backports has no Linux $VPNGUARD_SHIPPED_SERIES or later"
  say "unpacking Linux $release from Debian trixie-backports in $1"
  rm -rf "$1"
  mkdir -p "$1"
  cd "$1" || exit
  # Later series come in several packages.
  mapfile -t packages < <(grep -xFf <(printf '%s\n' linux-{image,binary,modules}-"$release") <<<"$names")
  suite_apt deb trixie-backports download "${packages[@]}"
  for package in ./*.deb; do dpkg-deb -x "$package" .; done
  rm ./*.deb
  ln -s usr/lib lib
  [ -e "boot/vmlinuz-$release" ] || install -D "lib/modules/$release/vmlinuz" "boot/vmlinuz-$release"
  quietly depmod -b . "$release"
  touch complete
)

# Links a kernel after each patch, and at the end one with the hooks turned off. A warning is an error.
build_each_patch() (
  local work patch
  work=$(mktemp -d -p "$CACHE")
  trap 'rm -rf "$work"' EXIT
  cd "$work" || exit
  unpack_linux "${SUITE:-trixie}" 6.12
  # build FILTER
  build() {
    { small_options | "$1"; echo CONFIG_WERROR=y; } >options
    configure_linux "$work/options"
    quietly make -C linux -j"$(nproc)" vmlinux
  }
  for patch in "$ROOT"/kernel/patches/*.patch; do
    say "building Linux $(make -s -C linux kernelversion) up to ${patch##*/}"
    apply_patch "$patch"
    if grep -q CGROUP_BPF_SYSCALL linux/init/Kconfig; then build cat; else build without_hooks; fi
  done
  say "building with the hooks turned off"
  build without_hooks
)
