# Closes GRUB's editor and its command line.
{ lib, pkgs }:

{
  # With no superuser, only what is unrestricted can be chosen. Submenus see only exported variables.
  # rEFInd, on the ISO, has an editor of its own.
  lock = file: ''
    ${lib.getExe pkgs.gnused} -i -E \
      -e '1i set superusers=""\nexport superusers' \
      -e '/rEFInd|--unrestricted/! s/^(\s*(menuentry|submenu|hiddenentry) .*)\{$/\1--unrestricted {/' \
      ${file}
  '';
}
