# shellcheck shell=bash
# Shared by the scripts that build and test on Debian.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
CACHE=${VPNGUARD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/vpnguard}
KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg
export ROOT CACHE
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$CACHE/target}
export PYTHONDONTWRITEBYTECODE=1
PATH=$PATH:/usr/sbin:/sbin:$HOME/.cargo/bin
mkdir -p "$CACHE"

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }
need_root() { [ "$(id -u)" = 0 ] || die "$1 needs root"; }

# A short digest of standard input, to name a cache entry after its inputs.
digest() { sha256sum | cut -c1-12; }

# Shows a command's output only if it fails.
quietly() {
  local log status=0
  log=$(mktemp)
  "$@" >"$log" 2>&1 || status=$?
  [ "$status" = 0 ] || tail -n 40 "$log" >&2
  rm -f "$log"
  return "$status"
}

need_packages() {
  local package missing=()
  for package; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ "${#missing[@]}" != 0 ] || return 0
  need_root "installing ${missing[*]}"
  say "installing Debian packages: ${missing[*]}"
  # One unreachable third-party source must not stop the install.
  quietly apt-get update || true
  quietly env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "${missing[@]}"
}

# The mirror that this machine already uses.
debian_mirror() {
  # shellcheck disable=SC2016 # apt expands the field
  apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
}

# suite_apt deb|deb-src SUITE ARGS...: apt-get on another suite, leaving the system's sources alone.
suite_apt() {
  local kind=$1 suite=$2 state mirror
  shift 2
  mirror=$(debian_mirror)
  [ -n "$mirror" ] || { quietly apt-get update; mirror=$(debian_mirror); }
  [ -n "$mirror" ] || die "apt knows no Debian mirror; add one to its sources"
  state=$CACHE/apt/$suite-$kind
  mkdir -p "$state"/{lists/partial,cache/archives/partial,parts}
  echo "$kind [signed-by=$KEYRING] $mirror $suite main" >"$state/sources.list"
  local options=(
    -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/parts"
    -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state/cache" -o "APT::Sandbox::User=$(id -un)"
  )
  quietly apt-get "${options[@]}" update
  quietly apt-get "${options[@]}" "$@"
}

# suite_names SUITE PREFIX: the suite's packages whose names start so.
suite_names() {
  local state=$CACHE/apt/$1-deb
  suite_apt deb "$1" indextargets
  apt-cache -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/parts" \
    -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state/cache" pkgnames "$2"
}
