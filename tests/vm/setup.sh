# shellcheck shell=bash
# The Debian 13 disk that VMs boot.

install_trixie() { quietly mmdebstrap --variant=essential --include="$1" --keyring="$KEYRING" trixie "$2" "$(debian_mirror)"; }

# Debian 13. Its Nix, promtool, dnsmasq and etcd also run straight from the folder, since Debian 12's are too old.
need_trixie() {
  local packages image home libraries loader
  packages=nix-bin,promtool,prometheus-node-exporter,systemd,systemd-sysv,udev,dbus,kmod
  packages+=,linux-image-cloud-amd64,tiny-initramfs,nftables,iproute2,iputils-ping,procps,python3,suricata
  packages+=,ethtool,openvswitch-switch,xdp-tools,podman,crun,conntrack,busybox-static,etcd-server,etcd-client
  packages+=,containerd,containernetworking-plugins,wireguard-tools,ppp,pppoe,tcpdump,dnsmasq-base
  packages+=,podman-compose,catatonit,sqlite3
  # What containers run, from /srv/image.
  image=nginx,postgresql,curl,iproute2,net-tools,iputils-ping,python3,iperf3,wrk
  [ "$(uname -m)" = x86_64 ] || die "the tests that boot a VM need an x86_64 machine"
  home=$CACHE/trixie-$({ echo "$packages $image"; cat "$ROOT/tests/vm/init"; } | digest)
  need_packages mmdebstrap e2fsprogs fdisk qemu-system-x86 git
  if [ ! -e "$home/complete" ]; then
    say "installing Debian 13 in $home, with $packages"
    rm -rf "$home"
    mkdir -p "$home"
    install_trixie "$image" "$home/image" &
    install_trixie "$packages" "$home/root"
    wait $!
    mv "$home/image" "$home/root/srv"
    rm -f "$home"/root/etc/systemd/system/*.wants/{suricata,openvswitch-switch,etcd}.service
    install "$ROOT/tests/vm/init" "$home/root/vm-init"
    quietly mke2fs -t ext4 -O ^has_journal -E offset=$((1 << 20)) -d "$home/root" "$home/disk" 4G
    # Disks are numbered in the order that they answer, so the kernel finds this one by its id.
    printf 'label-id: 0x00009347\nstart=2048\n' | quietly sfdisk "$home/disk"
    touch "$home/complete"
  fi
  libraries=$home/root/usr/lib/x86_64-linux-gnu
  loader="$libraries/ld-linux-x86-64.so.2 --library-path $libraries"
  export VPNGUARD_NIX="$loader $home/root/usr/bin/nix" VPNGUARD_PROMTOOL="$loader $home/root/usr/bin/promtool"
  export VPNGUARD_ETCD="$loader $home/root/usr/bin/etcd" VPNGUARD_ETCDCTL="$loader $home/root/usr/bin/etcdctl"
  export VPNGUARD_TRIXIE=$home/root VPNGUARD_DISK=$home/disk VPNGUARD_KERNEL=$home/root/vmlinuz
}

# Debian has no API server, kubelet or ingress controller.
# Kubernetes' own tests, and the program in their pods. No package has them built.
need_conformance() {
  local version=34.3
  export VPNGUARD_CONFORMANCE=$CACHE/conformance-1.$version
  [ ! -x "$VPNGUARD_CONFORMANCE/e2e.test" ] || return 0
  need_go
  say "building Kubernetes' conformance tests in $VPNGUARD_CONFORMANCE"
  rm -rf "$VPNGUARD_CONFORMANCE"
  mkdir -p "$VPNGUARD_CONFORMANCE"
  (
    cd "$VPNGUARD_CONFORMANCE" || exit
    export CGO_ENABLED=0 GOWORK=off GOFLAGS=-mod=mod
    quietly go mod download "k8s.io/kubernetes@v1.$version"
    cp -r --no-preserve=mode "$(go env GOMODCACHE)/k8s.io/kubernetes@v1.$version" source
    # The module leaves out its inner ones, which are published apart.
    sed -i -E "s|=> \./staging/src/(.*)|=> \1 v0.$version|" source/go.mod
    quietly go -C source build -ldflags=-s -o ../agnhost ./test/images/agnhost
    quietly go -C source test -c -vet=off -ldflags=-s -o ../e2e.test ./test/e2e
    rm -r source
  )
}

need_kubernetes() {
  local version=1.34.3 traefik=3.7.1
  export VPNGUARD_KUBERNETES=$CACHE/kubernetes-$version-$traefik/bin
  [ ! -e "$VPNGUARD_KUBERNETES/complete" ] || return 0
  command -v micromamba >/dev/null || die "Kubernetes is installed from conda-forge; put micromamba on the PATH"
  say "installing Kubernetes $version in ${VPNGUARD_KUBERNETES%/*}"
  rm -rf "${VPNGUARD_KUBERNETES%/*}"
  quietly micromamba create -y -p "${VPNGUARD_KUBERNETES%/*}" -c conda-forge kubernetes-{server,node,client}="$version" traefik="$traefik"
  touch "$VPNGUARD_KUBERNETES/complete"
}
