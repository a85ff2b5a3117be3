# The agent, for daemonset.yaml.
{
  lib,
  dockerTools,
  iproute2,
  nftables,
  conntrack-tools,
  vpnguard,
}:

dockerTools.buildLayeredImage {
  name = "localhost/vpnguard";
  tag = "latest";
  config.Env = [
    "PATH=${
      lib.makeBinPath [
        vpnguard
        iproute2
        nftables
        conntrack-tools
      ]
    }"
  ];
}
