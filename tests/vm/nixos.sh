# shellcheck shell=bash
# The Debian whose programs stand in for nixpkgs' when a host is booted. Testing has the versions closest to theirs.

need_stand_ins() {
  local packages home
  packages=systemd,systemd-sysv,systemd-boot,systemd-container,systemd-coredump,systemd-cryptsetup,systemd-oomd
  packages+=,systemd-repart,systemd-resolved,systemd-timesyncd,systemd-tpm,systemd-userdbd,udev,linux-sysctl-defaults,kmod,kbd,tzdata
  packages+=,libnss-myhostname,libnss-mymachines,libnss-resolve,libnss-systemd,libpam-systemd,nsncd,dbus-broker,dbus-daemon,dbus-bin
  packages+=,dbus-user-session,login,passwd,sudo,mount,fdisk,e2fsprogs,dosfstools,cloud-guest-utils,util-linux-extra,logrotate
  packages+=,nftables,iproute2,iputils-ping,procps,conntrack,wireguard-tools,ethtool,openssh-server,prometheus-node-exporter
  packages+=,suricata,podman,crun,etcd-server,nix-bin,nix-setup-systemd,grub-pc-bin,grub2-common,ca-certificates,libcap2-bin
  packages+=,dnsmasq-base,ppp,sqlite3,systemd-journal-remote
  # What NixOS writes its files with, and activates them.
  packages+=,python3,python3-tomli-w,python3-yaml,perl,libjson-perl,libfile-slurp-perl,libxml-libxml-perl,liblist-compare-perl
  packages+=,libconfig-inifiles-perl,libfile-copy-recursive-perl,xsltproc,mtools,grub-efi-amd64-bin
  packages+=,gawk,jq,make,patch,file,xz-utils,bzip2,zstd,cpio,xutils-dev,shellcheck,busybox-static
  # What the tests run, on the host and in its containers.
  packages+=,curl,nginx,nmap,openssl,pppoe,tcpdump
  home=$CACHE/forky-$(digest <<<"$packages")
  need_packages mmdebstrap bubblewrap dnsmasq-base openssl dosfstools e2fsprogs fdisk mtools openssh-client ovmf qemu-system-x86 qemu-utils
  if [ ! -e "$home/complete" ]; then
    say "installing Debian forky in $home, with $packages"
    rm -rf "$home"
    mkdir -p "$home"
    # Testing's index expires within days, so a mirror that is a snapshot needs this machine's own setting.
    apt-config dump Acquire::Check-Valid-Until >"$home/apt.conf"
    quietly mmdebstrap --variant=essential --include="$packages" --keyring="$KEYRING" --aptopt="$home/apt.conf" \
      forky "$home/root" "$(debian_mirror)"
    touch "$home/complete"
  fi
  export VPNGUARD_STAND_INS=$home/root
}
