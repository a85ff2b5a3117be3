# The options that decide what the WAN sees.
{ lib, ... }:

let
  inherit (lib) types;
  inherit (import ../lib { inherit lib; })
    type
    option
    optional
    list
    flag
    policy
    period
    ;
in
{
  options.services.vpnguard.gateway = {
    leakage = {
      policy = option policy "adaptive" "constant" ''
        `constant` always sends `maxRate`, and `schedule` follows the clock; both leak 0 bit/s.
        `adaptive` follows demand within `budget`. `unshaped` does not pad, and leaks without bound.
      '';
      maxRate =
        optional type.rate "200Mbit"
          "The most that is sent to each peer, counting whole outer IP packets. The line must carry this for all peers at once. It is required, unless each peer has its own.";
      minRate =
        optional type.rate "1Mbit"
          "The slowest mode under `adaptive`. Unset, it is `maxRate` / 128.";
      budget =
        option types.numbers.nonnegative 1.0 0.1
          "The bit/s that `adaptive` may leak, to all peers together.";
      othersBudget =
        optional types.numbers.nonnegative 2.0
          "The budgets of all other gateways in the network, added up. With it, the bound of the whole site is stated too.";
      cellSize =
        option type.size "1400B" "1280B"
          "The size of each outer IP packet. Slow `adaptive` modes and a narrow path get smaller cells.";
      modes =
        option types.ints.positive 8 4
          "How many rates `adaptive` has, in equal ratios. Fewer make each change cheaper; more waste less on padding.";
      decisionInterval =
        option type.span "200ms" "1s"
          "Modes change only at multiples of this. A longer one makes each change cheaper, and slower to come.";
      tokens = {
        interval =
          optional type.span "20s"
            "How often each peer earns a mode change. Unset, it is the shortest that `budget` allows; a shorter one is refused.";
        burst = option types.ints.positive 10 4 "How many changes a peer can save up.";
      };
      schedule = list period [
        {
          from = "08:00";
          rate = "50Mbit";
        }
        {
          from = "19:00";
          rate = "2Mbit";
        }
      ] "The rates under `schedule`, by time of day.";
      timeZone = option types.str "UTC" "Europe/Berlin" "The zone of the times in `schedule`.";
    };

    queue.delay =
      option type.span "100ms" "30ms"
        "The longest wait in a peer's queue, at the current rate or, if that can rise, at `maxRate`. Early drops start at 15% of it.";

    workers =
      option (types.ints.between 1 64) 1 4
        "How many threads read the LAN, and how many the WAN. One peer's cells are opened by one thread.";

    pacer = {
      cpu =
        optional types.ints.unsigned 1
          "The pacer's core. Unset, it is the last one. Other work and interrupts are kept off it and its SMT sibling.";
      waiveTiming = flag "Whether to carry the LAN's traffic on a machine that cannot hide the timing of its frames, such as a test VM. No leakage bound holds then.";
      moreCpus = list types.ints.unsigned [
        2
        3
      ] "Further such cores, each with a pacer. Peers are dealt out among them.";
      tick =
        option type.span "500us" "250us"
          "Cells leave on a grid of this step, in bursts at high rates.";
      spin = option type.span "100us" "200us" "How early the pacer wakes, to spin until its deadline.";
      turn =
        option type.span "60us" "100us"
          "The least time that the pacer allows a send, before it starts the next.";
      jitter =
        optional type.span "300us"
          "Spreads send times at random over this width. Unset, it is 80% of `tick`.";
    };
  };
}
