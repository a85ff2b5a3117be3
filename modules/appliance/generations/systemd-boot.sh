# shellcheck shell=bash
# Runs after NixOS has written systemd-boot's menu for the generation $1.
#
# It copies two of NixOS's entries and makes the first of them that is not bad the default. systemd-boot counts
# the tries down in the first one's file name.

entries=$BOOT/loader/entries
entry_of() { grep -lF "init=$1/init" "$entries"/nixos*.conf | sed -n 1p || true; }

# copy GENERATION COUNTER RANK TITLE
copy() {
  local name=${1##*/}
  name=vpnguard-${name%%-*}$2.conf
  sed -e "s/^title .*/title $4/" -e "s/^sort-key .*/sort-key 0-vpnguard-$3/" "$(entry_of "$1")" >"$entries/vpnguard.new"
  sync "$entries/vpnguard.new"
  mv "$entries/vpnguard.new" "$entries/$name"
}

# Until the last step, NixOS's own entry is the default.
rm -f "$entries"/vpnguard-*.conf
good=$(begin_trial "$1")
if [ -n "$good" ] && [ -n "$(entry_of "$good")" ] && [ -n "$(entry_of "$1")" ]; then
  copy "$1" "+$TRIES" 1 "Current generation"
  copy "$good" "" 2 "Last generation that booted"
  { grep -vE '^(default|preferred) ' "$ESP/loader/loader.conf"; echo 'default vpnguard-*'; } >"$ESP/loader/loader.new"
  sync "$ESP/loader/loader.new"
  mv "$ESP/loader/loader.new" "$ESP/loader/loader.conf"
fi
sync --file-system "$ESP" "$BOOT"
