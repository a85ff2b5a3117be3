# The second host of a cluster.
import ./cluster.nix {
  node = 2;
  tenant = "blue";
}
