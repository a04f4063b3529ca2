# shellcheck shell=bash
# What the scripts share: packages, the Python tools and building. Messages go to standard error.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
venv=$root/build/venv

compiler_packages=(g++ cmake ninja-build ccache pkg-config)
library_packages=(nlohmann-json3-dev libcli11-dev libfmt-dev libspdlog-dev libcurl4-openssl-dev libssl-dev
  libpcre2-dev libutf8proc-dev libedit-dev libxxhash-dev libboost-dev prometheus-cpp-dev
  libjpeg-dev libpng-dev libwebp-dev libgif-dev libexif-dev libsndfile1-dev libsoxr-dev zlib1g-dev)
test_library_packages=(libgtest-dev libgmock-dev librapidcheck-dev)

say() { printf '%s\n' "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

has() { command -v "$1" >/dev/null; }

# Runs apt-get as root, never asking a question and never removing a package.
apt_as_root() {
  local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -y --no-remove -o DPkg::Lock::Timeout=300 "$@")
  if ((EUID != 0)); then command=(sudo "${command[@]}"); fi
  "${command[@]}" </dev/null >&2
}

# A source that is out of reach need not be one that has our packages, so the installation has the last word.
update_package_lists() {
  [[ ${lists_are_fresh:-} ]] || apt_as_root update || true
  lists_are_fresh=yes
}

install_packages() {
  local package installed missing=()
  if ! has apt-get; then
    say "This system has no apt-get. If the build fails, install the equivalents of: $*"
    return
  fi
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' "$@" 2>/dev/null || true)
  for package; do
    grep -qxF "installed $package" <<<"$installed" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  local advice="As root, run: apt-get install ${missing[*]}"
  ((EUID == 0)) || has sudo || die "packages are missing, and there is no sudo. $advice"
  say "Installing with apt-get: ${missing[*]}"
  update_package_lists
  apt_as_root install --no-install-recommends "${missing[@]}" || die "cannot install the missing packages. $advice"
}

install_build_packages() { install_packages "${compiler_packages[@]}" "${library_packages[@]}" ca-certificates "$@"; }

install_test_tools() {
  local requirements=$root/scripts/lib/requirements.txt
  install_build_packages "${test_library_packages[@]}" python3-venv python3-dev espeak-ng
  # A moved or upgraded environment has scripts that no longer start.
  if cmp -s "$requirements" "$venv/requirements.txt" && "$venv/bin/pytest" --version &>/dev/null; then return; fi
  say "Installing with pip into $venv: $(xargs <"$requirements")"
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check -r "$requirements" >&2
  cp "$requirements" "$venv/requirements.txt"
}

folder_of() { if [[ $1 == release ]]; then echo "$root/build"; else echo "$root/build-$1"; fi; }

# Whether the preset's folder is ready to build, for this copy of the sources.
is_configured() {
  local folder
  folder=$(folder_of "$1")
  [[ -f $folder/build.ninja ]] && grep -qsxF "CMAKE_HOME_DIRECTORY:INTERNAL=$root" "$folder/CMakeCache.txt"
}

# configure PRESET [CMAKE ARGUMENT...]
configure() {
  is_configured "$1" || rm -rf "$(folder_of "$1")"/{CMakeCache.txt,CMakeFiles}
  cmake -S "$root" --log-level=WARNING --preset "$@" >/dev/null
}

configure_with_tests() { configure "$1" "-DREPRISE_TEST_PYTHON=$venv/bin/python"; }

# One job for each core, unless a small board would run out of memory.
build_jobs() {
  awk -v cores="$(nproc)" '/^MemAvailable:/ { fit = int($2 / 1000000); print (fit < 1 ? 1 : fit < cores ? fit : cores) }' \
    /proc/meminfo
}

# build PRESET [TARGET...] is silent where nothing has changed.
build() {
  local folder
  folder=$(folder_of "$1")
  shift
  # With paths relative to the root, another clone reuses the compiler's cache.
  CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1 \
    cmake --build "$folder" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(build_jobs)}" --target "${@:-all}" |
    sed -uE '/Re-checking globbed|^ninja: no work to do/d' >&2
}
