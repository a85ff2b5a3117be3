# shellcheck shell=bash
# begin SYSTEM ACTION, waive SYSTEM ACTION: before a switch.   resume: at boot.   watch: until the verdict.

PROFILE=/nix/var/nix/profiles/system
# Beside the program's record: links to the `candidate` and the `previous` system, and the `action`.
TRIAL=/var/lib/vpnguard-trial
# The same, for a system that starts at the next boot.
NEXT=$TRIAL/next
WATCHER=vpnguard-trial-watch.service

# The gateway's user reads the record.
umask 022
target() { readlink -e "$1" || true; }
current() { target /run/current-system; }
# A deployment tool's profile holds a wrapper around the system.
is_system() { [ "$(target "$1/activate")" = "$2/activate" ]; }
forget() { rm -f "$TRIAL"/{candidate,previous,action}; }

drop() {
  systemctl stop "$WATCHER" 2>/dev/null || true
  rm -f "$TRIAL/trial.json"
  forget
}

watch_later() {
  systemctl stop "$WATCHER" 2>/dev/null || true
  systemd-run --quiet --collect --no-block --unit="$WATCHER" --description="vpnguard: undo a switch that does not prove itself" \
    --property={DefaultDependencies=no,Restart=on-failure,RestartSec=5,StartLimitIntervalSec=0} "$0" watch
}

begin() {
  local system=$1 action=$2 previous folder=$TRIAL
  # An installer has no running gateway to go back to.
  [[ $action =~ ^(switch|test|boot)$ && -e /run/current-system/etc/systemd/system/vpnguard-gateway.service ]] || return 0
  [ "$action" = test ] || rm -rf "$NEXT"
  previous=$(target "$TRIAL/previous")
  previous=${previous:-$(current)}
  if [ "$system" = "$previous" ]; then
    [ "$action" != switch ] || drop
    # The boot menu may still name the candidate.
    [[ $action != test || ! -L $TRIAL/candidate ]] || watch_later
    return
  fi
  if [ "$action" = boot ]; then
    folder=$NEXT
    # A trial that is running must put the boot menu back too.
    [ "$(cat "$TRIAL/action" 2>/dev/null)" != test ] || echo switch >"$TRIAL/action"
  fi
  mkdir -p "$folder" /nix/var/nix/gcroots/vpnguard-trial
  [ "$action" = boot ] || systemctl stop "$WATCHER" 2>/dev/null || true
  [[ $action = test && -e $folder/action ]] || echo "$action" >"$folder/action"
  ln -sfn "$previous" "$folder/previous"
  ln -sfn "$system" "$folder/candidate"
  ln -sfn "$previous" /nix/var/nix/gcroots/vpnguard-trial/previous
  ln -sfn "$system" /nix/var/nix/gcroots/vpnguard-trial/candidate
  "$GATEWAY" trial --trial-dir "$folder" begin "$system/etc/vpnguard/config.json"
  [ "$action" = boot ] || watch_later
}

waive() {
  [[ $2 =~ ^(switch|test|boot)$ && -e /run/booted-system ]] || return 0
  rm -rf "$NEXT"
  [ "$2" = boot ] || drop
}

resume() {
  # A switch also starts this unit, if the system before had none.
  [ "$(current)" = "$(target /run/booted-system)" ] || return 0
  if [ "$(target "$NEXT/candidate")" = "$(current)" ]; then mv -f "$NEXT"/* "$TRIAL"; fi
  rm -rf "$NEXT"
  [ -L "$TRIAL/candidate" ] || return 0
  if [[ $(target "$TRIAL/previous") = "$(current)" || $(cat "$TRIAL/action") = test ]]; then
    "$GATEWAY" trial close
    forget
  else
    # The kernel is the candidate's now.
    echo boot >"$TRIAL/action"
    watch_later
  fi
}

# Its own generation, if it has one, so that the tool which made it can still use it.
select_system() {
  local link found=
  for link in "$PROFILE"-*-link; do
    if is_system "$link" "$1"; then found=${link%-link}; fi
  done
  if [ -n "$found" ]; then
    nix-env --profile "$PROFILE" --switch-generation "${found##*-}"
  else
    nix-env --profile "$PROFILE" --set "$1"
  fi
}

undo() {
  local previous=$1 action=$2
  # No check may stand in the way back.
  export NIXOS_NO_CHECK=1
  [ "$action" = test ] || select_system "$previous"
  [ "$action" = boot ] || timeout 600 "$previous/bin/switch-to-configuration" "$action" || true
  if [ "$(current)" != "$previous" ]; then
    [ "$action" = test ] || timeout 600 "$previous/bin/switch-to-configuration" boot || true
    exec systemctl reboot --check-inhibitors=no
  fi
  # A reload refuses a key file that has gone meanwhile, where a start goes on without that peer.
  systemctl reload vpnguard-gateway || systemctl restart vpnguard-gateway || true
  "$GATEWAY" trial close
}

watch() {
  local previous why
  previous=$(target "$TRIAL/previous")
  # The time runs from the end of the switch.
  [ ! -e /run/nixos/switch-to-configuration.lock ] || flock --wait 600 /run/nixos/switch-to-configuration.lock true || true
  if [ "$(current)" = "$previous" ]; then
    if [ "$(cat "$TRIAL/action")" != test ]; then
      select_system "$previous"
      NIXOS_NO_CHECK=1 "$previous/bin/switch-to-configuration" boot || true
    fi
    "$GATEWAY" trial close
  else
    why=$("$GATEWAY" trial watch)
    if [ -z "$why" ]; then
      echo "the switch is kept"
    else
      echo "<3>undoing the switch, since $why"
      undo "$previous" "$(cat "$TRIAL/action")"
    fi
  fi
  forget
}

case $1 in
  begin) begin "$2" "$3" ;;
  waive) waive "$2" "$3" ;;
  resume) resume ;;
  watch) watch ;;
esac
