# shellcheck shell=bash
# The README's first commands on a system that has nothing: the last commit, in a minimal root of this release.

# make_root FOLDER, from this machine's package source. It trusts the certificates that this machine does.
make_root() {
  local release mirror
  # shellcheck source=/dev/null
  release=$(source /etc/os-release && echo "$VERSION_CODENAME")
  # shellcheck disable=SC2016 # apt-get expands it
  mirror=$(apt-get indextargets --format '$(REPO_URI)' "Release: $release" | sed -n 1p)
  unshare --mount --pid --fork debootstrap --variant=minbase "$release" "$1" "$mirror" >/dev/null
  cp -rL --parents /etc/hosts /usr/local/share/ca-certificates "$1"
}

# test_fresh_root CHECKOUT
test_fresh_root() {
  local folder commands cache
  ((EUID == 0)) || die "debootstrap needs root. Run this with sudo."
  install_packages debootstrap git ccache
  folder=$(mktemp -d "${TMPDIR:-/var/tmp}/reprise-root-XXXXXX")
  # shellcheck disable=SC2064 # the variable is gone by then
  trap "rm -rf --one-file-system '$folder'" EXIT
  chmod 755 "$folder"
  make_root "$folder"
  mkdir -p "$folder"/{reprise,root/.cache/ccache}
  git -C "$1" archive HEAD | tar -x -C "$folder/reprise"
  commands=$(awk '/^```/ { if (inside) exit; inside = 1; next } inside' "$folder/reprise/README.md")
  cache=$(ccache --get-config cache_dir)
  mkdir -p "$cache"
  # The mounts end with the commands. Only the compiler's cache is shared, which spares time and hides no missing file.
  # shellcheck disable=SC2016
  unshare --mount --pid --fork --kill-child sh -ec '
    mount --bind "$1" "$1" && cd "$1"
    mount -t proc proc proc && mount --rbind /sys sys && mount --rbind /dev dev && mount --bind "$2" root/.cache/ccache
    exec chroot . env -u CUDA_HOME -u LIBRARY_PATH -u TMPDIR HOME=/root PATH=/usr/sbin:/usr/bin:/sbin:/bin \
      bash -exc "cd /reprise; $3"' sh "$folder" "$cache" "$commands" </dev/null
}
