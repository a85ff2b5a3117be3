# shellcheck shell=bash
# Installs the tools that tests need, each in the cache under the digest of what pins it.

need_python_tools() {
  local venv
  need_packages python3-venv
  venv=$CACHE/venv-$({ cat "$ROOT/tests/requirements.txt"; /usr/bin/python3 -V; } | digest)
  if [ ! -e "$venv/complete" ]; then
    say "installing in $venv: $(xargs <"$ROOT/tests/requirements.txt")"
    /usr/bin/python3 -m venv --clear "$venv"
    quietly "$venv/bin/pip" install -r "$ROOT/tests/requirements.txt"
    touch "$venv/complete"
  fi
  PATH=$venv/bin:$PATH
}

# need_crate NAME VERSION
need_crate() {
  local home=$CACHE/$1-$2
  if [ ! -d "$home/bin" ]; then
    say "installing $1 $2 in $home"
    quietly cargo install --debug --locked --root "$home" --target-dir "$CACHE/tools-target" "$1@$2"
  fi
  PATH=$home/bin:$PATH
}

need_rust_linters() {
  if ! cargo clippy --version >/dev/null 2>&1 || ! cargo fmt --version >/dev/null 2>&1; then
    say "installing Rust components: clippy rustfmt"
    quietly rustup component add clippy rustfmt
  fi
}

need_go() {
  local home=$CACHE/go-1.24 package
  ! go version 2>/dev/null | grep -qE 'go1\.(2[3-9]|[3-9][0-9])' || return 0
  if [ ! -e "$home/complete" ]; then
    say "unpacking Go 1.24 from Debian trixie in $home"
    mkdir -p "$home"
    (cd "$home" && suite_apt deb trixie download golang-1.24-go golang-1.24-src)
    for package in "$home"/*.deb; do dpkg-deb -x "$package" "$home"; done
    touch "$home/complete"
  fi
  PATH=$home/usr/lib/go-1.24/bin:$PATH
}

need_wireguard_go() {
  local version=v0.0.0-20261024220952-b3bc704ef0ee
  local home=$CACHE/wireguard-go-$version
  if [ ! -x "$home/wireguard" ]; then
    need_go
    say "installing wireguard-go $version in $home"
    GOBIN=$home quietly go install "golang.zx2c4.com/wireguard@$version"
  fi
  export WIREGUARD_GO=$home/wireguard
}
