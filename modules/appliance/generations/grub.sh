# shellcheck shell=bash
# Runs after NixOS has written GRUB's menu for the generation $1 into the folder $2.
#
# It adds a copy of one of NixOS's entries. GRUB counts the tries down in its environment, and then picks the copy.

# The lines between the braces.
entry_of() {
  awk -v init="init=$1/init" '
    /^menuentry / { body = ""; next }
    /^}/ && index(body, init) { printf "%s", body; exit }
    { body = body $0 "\n" }' "$2/grub.cfg"
}

grub-editenv "$2/grubenv" unset vpnguard_trial vpnguard_tries
good=$(begin_trial "$1")
if [ -n "$good" ] && [ -n "$(entry_of "$good" "$2")" ]; then
  # `fallback`, for a kernel that cannot be loaded, takes only a number.
  place=$(awk '/^ *(menuentry|submenu) / && !depth { n++ } /\{ *$/ { depth++ } /^ *\} *$/ { depth-- } END { print n }' "$2/grub.cfg")
  {
    cat "$2/grub.cfg"
    printf 'menuentry "Last generation that booted" --unrestricted {\n%s\n}\n' "$(entry_of "$good" "$2")"
    echo "set fallback=$place"
    echo "if [ \"\$vpnguard_tries\" = 0 ]; then set default=$place"
    for ((left = 1; left <= TRIES; left++)); do
      echo "elif [ \"\$vpnguard_tries\" = $left ]; then set vpnguard_tries=$((left - 1)); save_env vpnguard_tries"
    done
    echo "fi"
  } >"$2/vpnguard.new"
  sync "$2/vpnguard.new"
  mv "$2/vpnguard.new" "$2/grub.cfg"
  grub-editenv "$2/grubenv" set "vpnguard_trial=$1" "vpnguard_tries=$TRIES"
fi
sync --file-system "$2"
