# shellcheck shell=bash
# What a new system can need of the machine. switch-checks.nix appends the calls.

refused=0
refuse() {
  echo "error: $*" >&2
  refused=1
}

own_disk="keep this machine's own hardware-configuration.nix, and import the appliance without its disk module"

# mounted COLUMN PATH
mounted() { findmnt --noheadings --nofsroot --types noautofs --output "$1" --mountpoint "$2" | tail -n 1 || true; }

# need_disk PATH DEVICE TYPE
need_disk() {
  local source type option="fileSystems.\"$1\""
  source=$(mounted SOURCE "$1")
  type=$(mounted FSTYPE "$1")
  if [ ! -b "$2" ]; then
    refuse "$option.device = \"$2\": this machine has no such disk, so it would not boot; $own_disk"
  elif [ -n "$source" ] && [ "$(realpath -m "$source")" != "$(realpath "$2")" ]; then
    refuse "$option.device = \"$2\": $1 is on $source now, so the machine would not find its files; $own_disk"
  elif [ -n "$type" ] && [ "$3" != auto ] && [ "$type" != "$3" ]; then
    refuse "$option.fsType = \"$3\": $1 is $type, so the machine would not boot; $own_disk"
  fi
}

need_no_mount() {
  [ -z "$(mounted SOURCE "$1")" ] ||
    refuse "fileSystems.\"$1\" is not set: $1 is a file system of its own now, and would not be mounted; $own_disk"
}

# need_no_layer TYPE OPTION
need_no_layer() {
  local layers
  layers=$(lsblk --inverse --noheadings --raw --output TYPE "$(mounted SOURCE /)" 2>/dev/null || true)
  if grep -q "^$1" <<<"$layers"; then
    refuse "$2 is not set: / is on a $1 device, which nothing would open at boot; $own_disk"
  fi
}

need_efi() {
  [ -d /sys/firmware/efi ] ||
    refuse "the boot loader needs EFI, but this machine was started by a BIOS; set boot.loader.grub.device to its disk"
}

# need_port LINK OPTION NAME
need_port() {
  local ports
  ports=$(ip -brief link | cut -d ' ' -f 1 | grep -vx lo | paste -sd ' ' || true)
  if [ ! -e "/sys/class/net/$3" ]; then
    refuse "services.vpnguard.$1.$2 = \"$3\": this machine has no such port; name one of $ports, or set macAddress"
  elif [[ $(udevadm info --query=property --property=ID_NET_LINK_FILE "/sys/class/net/$3") = */10-vpnguard-* ]]; then
    refuse "services.vpnguard.$1.macAddress = null: $3 would lose its name at the next boot;" \
      "set it to \"$(cat "/sys/class/net/$3/address")\""
  fi
}

# need_address OPTION NAME MAC
need_address() {
  local answer option="services.vpnguard.$1.macAddress = \"$3\""
  grep -qiF "$3" <<<"$(ip link)" || refuse "$option: no port has this address; take one from 'ip link'"
  for answer in /etc/systemd/network/05-vpnguard-port-*.link; do
    # It may have both the name and the address, or neither.
    if [ "$(grep -sicxF -e "Name=$2" -e "PermanentMACAddress=$3" "$answer")" = 1 ]; then
      refuse "$option: an answer to 'vpnguard ports' says otherwise, and would win; remove $answer"
    fi
  done
}

need_no_ssh_session() {
  if pgrep -x sshd-session >/dev/null; then
    refuse "services.vpnguard.management.sshKeys = []: someone is logged in by SSH, which the new system lacks;" \
      "set it, or switch from the console"
  fi
}

conclude() {
  [ "$refused" = 0 ] || echo "The running system and the boot menu are unchanged. NIXOS_NO_CHECK=1 skips this check." >&2
  exit "$refused"
}
