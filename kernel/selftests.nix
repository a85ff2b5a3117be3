# The series' selftests, from the source that the kernel is built from.
{
  lib,
  stdenv,
  buildPackages,
  pkg-config,
  libbpf,
  elfutils,
  zlib,
  vpnguard-kernel,
}:

stdenv.mkDerivation {
  pname = "vpnguard-kernel-selftests";
  inherit (vpnguard-kernel) version src;
  patches = lib.filter (patch: patch != null) (lib.catAttrs "patch" vpnguard-kernel.kernelPatches);

  depsBuildBuild = [ buildPackages.stdenv.cc ];
  nativeBuildInputs = [ pkg-config ];
  buildInputs = [
    libbpf
    elfutils
    zlib
  ];

  dontConfigure = true;
  dontInstall = true;
  # Stripping would take the eBPF objects' type information.
  dontStrip = true;
  # The wrapped clang adds hardening flags that eBPF does not have.
  env.CLANG = "${buildPackages.llvmPackages.clang-unwrapped}/bin/clang";
  buildPhase = ''
    patchShebangs scripts
    make ARCH=${stdenv.hostPlatform.linuxArch} headers
    mkdir -p $out
    make -C tools/testing/selftests/cgroup_syscall CC=$CC CLANG=$CLANG OUTPUT=$out
  '';

  meta.platforms = lib.platforms.linux;
}
