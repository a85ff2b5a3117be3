# shellcheck shell=bash
# Put in front of each script in this folder.

PROFILES=/nix/var/nix/profiles
# What the boot menu will start, and what it falls back to. A refused switch moves the profile, but not these.
ROOTS=/nix/var/nix/gcroots/vpnguard
# One line for each time that the judge has rebooted a generation.
REBOOTS=/var/lib/vpnguard-reboots

last_booted() { readlink -e "$PROFILES/system-profiles/booted" || true; }

remember_booted() {
  mkdir -p "$PROFILES/system-profiles"
  nix-env --profile "$PROFILES/system-profiles/booted" --set "$1"
  nix-env --quiet --profile "$PROFILES/system-profiles/booted" --delete-generations old
}

# Prints what a newly installed generation can fall back to, if anything.
begin_trial() {
  rm -f "$REBOOTS"
  # No boot has been judged yet, but this one came far enough to be updated.
  if [ -z "$(last_booted)" ] && [ -e /run/booted-system ]; then
    remember_booted "$(readlink -e /run/booted-system)" >&2
  fi
  mkdir -p "$ROOTS"
  ln -sfn "$1" "$ROOTS/default"
  local good
  good=$(last_booted)
  ln -sfn "${good:-$1}" "$ROOTS/fallback"
  [ "$good" = "$1" ] || echo "$good"
}
