# shellcheck shell=bash
# Calls this boot good once UNITS run and stay running. A new generation that takes too long is rebooted.

booted=$(readlink -e /run/booted-system)
if [ -n "$IS_HOOKED" ] && [ -e "$ROOTS/default" ]; then
  default=$(readlink -e "$ROOTS/default")
else
  default=$(readlink -e "$PROFILES/system" "$PROFILES"/system/specialisation/* || true)
fi

# The clock may be set during a boot.
seconds() { cut -d . -f 1 /proc/uptime; }
look() { systemctl show --property=ActiveState,InvocationID "${UNITS[@]}"; }
stragglers() { for unit in "${UNITS[@]}"; do systemctl --quiet is-active "$unit" || echo "$unit"; done | paste -sd ' '; }
is_default() { grep -qxF "$booted" <<<"$default"; }

# A boot loader that cannot count must not be made to try for ever.
may_reboot() {
  local good times
  good=$(last_booted)
  times=$(grep -scxF "$booted" "$REBOOTS" || true)
  is_default && [ -n "$good" ] && [ "$good" != "$booted" ] && [ "${times:-0}" -lt "$TRIES" ]
}

limit=$(($(seconds) + DEADLINE))
before=
while :; do
  # After a switch, the units are another generation's.
  [ "$(readlink -e /run/current-system)" = "$booted" ] || exit 0
  now=$(look)
  if ! grep -qvE '^(ActiveState=active|InvocationID=.*|)$' <<<"$now" && [ "$now" = "$before" ]; then break; fi
  before=$now
  if [ "$(seconds)" -ge "$limit" ] && may_reboot; then
    echo "<3>this generation has not come up in $DEADLINE s, so the machine reboots; not running: $(stragglers)"
    echo "$booted" >>"$REBOOTS" || true
    exec systemctl reboot --check-inhibitors=no
  fi
  sleep 5
done

case $("$BLESS" status 2>/dev/null || true) in
  indeterminate | dirty) "$BLESS" good ;;
esac
for folder in "${GRUB_FOLDERS[@]}"; do
  if grep -qsxF "vpnguard_trial=$booted" "$folder/grubenv"; then
    grub-editenv "$folder/grubenv" unset vpnguard_trial vpnguard_tries
  fi
done
# One that is undone after its trial must not be what the machine falls back to.
while [ "$(readlink -e /var/lib/vpnguard-trial/candidate)" = "$booted" ]; do sleep 5; done
remember_booted "$booted"

if ! is_default; then
  echo "<3>the machine runs $booted, because the current generation did not boot or was not chosen;" \
    "switch to a mended configuration, or run 'nixos-rebuild switch --rollback'"
  exit 1
fi
echo "this generation has booted"
