# The first host of a cluster. It runs etcd too; give that three members where it must outlast a host.
let
  keys = "/run/credentials/etcd.service";
in
{
  imports = [
    (import ./cluster.nix {
      node = 1;
      tenant = "red";
    })
  ];

  services.etcd = {
    enable = true;
    listenClientUrls = [ "https://192.0.2.1:2379" ];
    clientCertAuth = true;
    certFile = "${keys}/host.pem";
    keyFile = "${keys}/host.key";
    trustedCaFile = "${keys}/ca.pem";
    extraConf.AUTO_COMPACTION_RETENTION = "1h";
    extraConf.WATCH_PROGRESS_NOTIFY_INTERVAL = "5s";
  };
  systemd.services.etcd.serviceConfig.LoadCredential =
    map (file: "${file}:/var/lib/secrets/${file}")
      [
        "host.pem"
        "host.key"
        "ca.pem"
      ];
  networking.firewall.interfaces.mgmt0.allowedTCPPorts = [ 2379 ];
}
