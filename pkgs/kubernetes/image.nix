# The agent, for daemonset.yaml.
{
  lib,
  dockerTools,
  vpnguard,
}:

dockerTools.buildLayeredImage {
  name = "localhost/vpnguard";
  tag = "latest";
  config.Env = [ "PATH=${lib.makeBinPath [ vpnguard ]}" ];

  meta = {
    description = "Container image of vpnguard's Kubernetes agent";
    platforms = lib.platforms.linux;
  };
}
