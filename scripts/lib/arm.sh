# shellcheck shell=bash
# The arm64 libraries for the cross build. They are unpacked under the build folder rather than installed, which needs
# no root and cannot upgrade or remove anything on this machine.

# fill_sysroot FOLDER PACKAGE... fails where the machine's package sources have no arm64.
fill_sysroot() {
  local sysroot=$1 state=$1.apt archive link
  shift
  [[ $(cat "$sysroot/packages" 2>/dev/null) != "$*" ]] || return 0
  say "Unpacking for arm64 into $sysroot: $*"
  rm -rf "$sysroot" "$state"
  mkdir -p "$sysroot/usr/lib" "$state"/{lists,archives}/partial
  ln -s usr/lib "$sysroot/lib"
  touch "$state/status"
  local apt=(apt-get -qq -y -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State=$state"
    -o "Dir::State::status=$state/status" -o "Dir::Cache=$state")
  "${apt[@]}" update </dev/null >&2 || true
  "${apt[@]}" install --download-only --no-install-recommends "$@" </dev/null >&2 || return 1
  for archive in "$state"/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$archive" | tar -x --keep-directory-symlink --no-same-owner -C "$sysroot" || return 1
  done
  # Absolute links would lead to this machine's own libraries.
  find "$sysroot/usr/lib" -lname '/*' -print0 | while IFS= read -rd '' link; do
    ln -sfnr "$sysroot$(readlink "$link")" "$link"
  done
  rm -rf "$state"
  echo "$*" >"$sysroot/packages"
}
