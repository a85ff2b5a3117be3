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

  strictDeps = true;
  depsBuildBuild = [ buildPackages.stdenv.cc ];
  nativeBuildInputs = [ pkg-config ];
  buildInputs = [
    libbpf
    elfutils
    zlib
  ];

  postPatch = "patchShebangs scripts";
  dontConfigure = true;

  # The wrapped clang adds hardening flags that eBPF does not have.
  env.CLANG = lib.getExe' buildPackages.llvmPackages.clang-unwrapped "clang";
  buildPhase = ''
    runHook preBuild
    make -j$NIX_BUILD_CORES ARCH=${stdenv.hostPlatform.linuxArch} headers
    mkdir built
    make -j$NIX_BUILD_CORES -C tools/testing/selftests/cgroup_syscall CC=$CC CLANG=$CLANG OUTPUT=$PWD/built
    runHook postBuild
  '';

  installPhase = ''
    runHook preInstall
    cp -r built $out
    runHook postInstall
  '';
  # Stripping would take the eBPF objects' type information.
  dontStrip = true;

  meta = {
    description = "Selftests of vpnguard's system call hooks for Linux";
    # As their SPDX lines say.
    license = lib.licenses.gpl2Only;
    platforms = lib.platforms.linux;
  };
}
