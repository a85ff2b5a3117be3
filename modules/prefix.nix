# Just enough address arithmetic to compare prefixes.
{ lib }:

let
  binary =
    width: number:
    lib.fixedWidthString width "0" (lib.concatMapStrings toString (lib.toBaseDigits 2 number));
  ipv4 =
    text:
    lib.concatMapStrings (byte: binary 8 (lib.min 255 (lib.toIntBase10 byte))) (
      lib.splitString "." text
    );
  group =
    text:
    if lib.hasInfix "." text then ipv4 text else binary 16 (lib.fromHexString (lib.substring 0 4 text));
  groups = text: lib.concatMapStrings group (lib.remove "" (lib.splitString ":" text));
  ipv6 =
    text:
    let
      halves = map groups (lib.splitString "::" text);
      missing = lib.max 0 (128 - lib.stringLength (lib.concatStrings halves));
    in
    lib.concatStringsSep (lib.strings.replicate missing "0") halves;
in
rec {
  isIPv6 = lib.hasInfix ":";
  isDefault = lib.hasSuffix "/0";
  isName = host: !isIPv6 host && builtins.match "[0-9.]+" host == null;
  addressOf = prefix: lib.head (lib.splitString "/" prefix);

  # The family, then the prefix's own bits: one prefix contains another if its string starts the other's.
  bits =
    prefix:
    let
      length = if lib.hasInfix "/" prefix then lib.toIntBase10 (baseNameOf prefix) else 128;
    in
    if isIPv6 prefix then
      "6" + lib.substring 0 length (ipv6 (addressOf prefix))
    else
      "4" + lib.substring 0 length (ipv4 (addressOf prefix));

  # The same prefix, written from its first address.
  subnetOf =
    prefix:
    let
      own = lib.substring 1 128 (bits prefix);
      padded = own + lib.strings.replicate 128 "0";
      numbers =
        count: width:
        lib.genList (
          index:
          lib.foldl' (sum: bit: 2 * sum + lib.toInt bit) 0 (
            lib.stringToCharacters (lib.substring (index * width) width padded)
          )
        ) count;
      first =
        if isIPv6 prefix then
          lib.concatMapStringsSep ":" (number: lib.toLower (lib.toHexString number)) (numbers 8 16)
        else
          lib.concatMapStringsSep "." toString (numbers 4 8);
    in
    "${first}/${toString (lib.stringLength own)}";

  contains = outer: inner: lib.hasPrefix (bits outer) (bits inner);
  isWithin = outers: inner: !isName (addressOf inner) && lib.any (outer: contains outer inner) outers;
}
