# shellcheck shell=bash disable=SC2154,SC2086 # tests/nix/test_kernel.py sets the variables, and lists are split.
# Build steps that configure Linux with nixpkgs' generator and options, and compile what the series changes.
PATH=$PATH:/usr/bin
unpack
apply

# The generator knows by this mark that a question is complete.
sed -i 's/fflush(stdout);/fputs("###", stdout); &/' scripts/kconfig/conf.c
# nixpkgs compiles the kernel itself without its wrapper.
export ARCH=x86_64 CROSS_COMPILE='' MAKE_FLAGS=CC=/usr/bin/gcc BUILD_ROOT=build SRC=.
make -s O=build $MAKE_FLAGS defconfig
# Options that need Rust or a newer compiler cannot be had here. The test looks for ours.
ignoreConfigErrors=1 KERNEL_CONFIG=$optionsPath perl "$script"

objects=$(sed -nE '\|^\+\+\+ b/tools/|d; s|^\+\+\+ b/(.*)\.c$|\1.o|p' $patches | sort -u)
# The small kernel leaves out these other users of the socket tables, whose headers the series changes.
others="net/dccp/ipv4.o net/ipv4/inet_diag.o net/ipv4/netfilter/nf_socket_ipv4.o net/mptcp/protocol.o net/sctp/ipv6.o"
make -s -j"$NIX_BUILD_CORES" O=build $MAKE_FLAGS KCFLAGS=-Werror $objects $others

install -D build/.config "$out/config"
(cd build && ls $objects) >"$out/objects"
