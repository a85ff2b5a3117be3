# A container host that runs Kubernetes' pods.
{
  config,
  lib,
  pkgs,
  ...
}:

let
  inherit (lib) types;
  inherit (import ../lib { inherit lib; })
    type
    assertion
    option
    optional
    flag
    keyFiles
    ;
  inherit (config.services.vpnguard) containers package;
  inherit (config.services.kubernetes) kubelet;
  cfg = containers.kubernetes;
  certificate =
    (keyFiles "containers").clientCertificate "kubernetes.certificate" "kubernetes"
      cfg.certificate;

  # containerd gives neither of these any arguments of ours.
  script =
    name: arguments: pkgs.writeShellScriptBin name "exec ${lib.getExe package} containers ${arguments}";
  runtime = script "vpnguard-runtime" "runtime ${lib.getExe pkgs.crun} -- \"$@\"";
  plugin = script "vpnguard" "cni";
  plugins = pkgs.symlinkJoin {
    name = "cni-plugins";
    paths = [
      plugin
      pkgs.cni-plugins
    ];
  };
  network = {
    cniVersion = "1.0.0";
    name = "vpnguard";
    plugins = [
      {
        type = "vpnguard";
        capabilities.cgroupPath = true;
      }
    ];
  };

  mounted = "/var/lib/secrets/vpnguard/";
  isMounted = file: !cfg.daemonSet || file == null || lib.hasPrefix mounted file;
  inherit (containers.cluster) etcd;
in
{
  options.services.vpnguard.containers.kubernetes = {
    enable = lib.mkEnableOption "containerd's runtime handler `vpnguard`, for pods";
    server = optional types.str "https://192.0.2.10:6443" "The API server, which must be set.";
    certificate = certificate.option "Run-time files for the API, with O=vpnguard. The DaemonSet needs none.";
    daemonSet = flag "Whether the agent runs as the DaemonSet's pod, and not as a unit.";
    node =
      optional types.str "node-1"
        "The kubelet's name, if it is not the host's. It follows NixOS's kubelet, as the next two do.";
    clusterDns =
      option type.address "10.96.0.10" "10.0.0.254"
        "The name server that the kubelet gives to pods. The agent answers in its place.";
    clusterDomain = option types.str "cluster.local" "k8s.example.org" "The domain of Services' names.";
  };

  config = lib.mkIf (containers.enable && cfg.enable) {
    assertions = certificate.assertions ++ [
      (assertion (cfg.daemonSet == (cfg.certificate == null)) "containers.kubernetes.certificate"
        cfg.certificate
        "the agent needs one way into the API; set either this or daemonSet"
      )
      (assertion (lib.all isMounted (lib.attrValues (lib.defaultTo { } etcd.certificate)))
        "containers.cluster.etcd.certificate"
        etcd.certificate
        "the DaemonSet cannot see these; move them to ${mounted}"
      )
      (assertion (isMounted etcd.passwordFile) "containers.cluster.etcd.passwordFile" etcd.passwordFile
        "the DaemonSet cannot see it; move it to ${mounted}"
      )
    ];

    services.vpnguard.containers.kubernetes = lib.mkIf kubelet.enable {
      node = lib.mkDefault kubelet.hostname;
      clusterDns = lib.mkIf (kubelet.clusterDns != [ ]) (lib.mkDefault (lib.head kubelet.clusterDns));
      clusterDomain = lib.mkIf (kubelet.clusterDomain != "") (lib.mkDefault kubelet.clusterDomain);
    };
    services.kubernetes.kubelet = {
      cni.packages = [ plugin ];
      seedDockerImages = lib.optional cfg.daemonSet (
        pkgs.callPackage ../../pkgs/kubernetes/image.nix { vpnguard = package; }
      );
    };

    virtualisation.containerd = {
      enable = lib.mkDefault true;
      settings.plugins."io.containerd.grpc.v1.cri" = {
        cni.bin_dir = lib.mkIf (!kubelet.enable) (lib.mkDefault "${plugins}/bin");
        containerd.runtimes.vpnguard = {
          runtime_type = "io.containerd.runc.v2";
          cni_conf_dir = "${pkgs.writeTextDir "vpnguard.conflist" (builtins.toJSON network)}";
          options = {
            BinaryName = lib.getExe runtime;
            SystemdCgroup = lib.mkDefault true;
          };
        };
      };
    };

    systemd.services.vpnguard-containers = {
      enable = !cfg.daemonSet;
      restartTriggers = [ (builtins.toJSON cfg) ];
      serviceConfig.LoadCredential = certificate.credentials;
    };
    systemd.services.vpnguard-containers-attached.enable = !cfg.daemonSet;
  };
}
