# How the gateway meets a WAN that it cannot trust.
{ lib, ... }:

let
  inherit (lib) types;
  inherit (import ../lib { inherit lib; })
    type
    option
    optional
    flag
    on
    ;
in
{
  options.services.vpnguard.gateway = {
    inbound = {
      reorder = {
        window =
          option types.ints.positive 256 1024
            "How many cells may overtake a missing one. It applies from the next rekey.";
        hold =
          option type.span "10ms" "50ms"
            "How long cells wait for a missing one, unless they are re-timed.";
      };
      retime = {
        enable = flag "Whether to deliver each cell a fixed time after it was sent, so that the WAN's delay does not reach the LAN.";
        delay =
          option type.span "20ms" "100ms"
            "What re-timing adds to the path's least delay. Slower cells are dropped.";
        interval =
          option type.span "30s" "10min"
            "The least time between moves that follow a new route or a drifting clock.";
      };
      drops = {
        amplify = flag ''
          Whether peers are asked to shuffle their cells, and each block's losses are rounded up to a power of two.
          It costs up to twice the loss, and two blocks of delay.
        '';
        block =
          option types.ints.positive 64 16
            "The cells in a block. Larger blocks leave the WAN less to say, and add more delay.";
      };
    };

    pathMtu = {
      sizes =
        option (types.listOf type.size)
          [
            "576B"
            "1200B"
            "1280B"
            "1360B"
            "1400B"
            "1420B"
            "1460B"
            "1480B"
            "1492B"
            "1500B"
          ]
          [ "1280B" ]
          "The sizes to which cells may shrink when `leakage.cellSize` does not fit the path. With none, they never do.";
      interval =
        option type.span "1min" "10min"
          "The least time between changes of size, and between looks for a larger one.";
    };

    repair = {
      enable = on "Whether cells that would be padding carry repair for lost ones, to peers that can use it.";
      maxShare =
        option (types.numbers.between 0 1) 0.4 0.1
          "The most of a lossy tunnel that is kept for repair while data waits. At 0, only padding repairs.";
    };

    congestion = {
      enable = on "Whether the rate yields to congestion on the WAN. Switch it off only on a path that you control.";
      minRate =
        optional type.rate "5Mbit"
          "Loss alone does not push the rate under this. Unset, it is ten cells a second.";
      blindRate =
        optional type.rate "10Mbit"
          "The most for a peer that sends no reports, such as Linux. Unset, it is `leakage.maxRate`.";
      breaker = {
        enable = on "Whether lasting heavy loss or silence cuts a tunnel to ten cells a second.";
        loss = option (types.numbers.between 0 1) 0.2 0.1 "The share of lost cells that counts as heavy.";
        after = option type.span "10s" "1min" "How long the loss or silence must last.";
        pause = option type.span "30s" "5min" "How long the tunnel stays cut after heavy loss.";
      };
    };
  };
}
