# Helpers for the set-up scripts. Source this file.

say() { echo "caffe-siamese: $*" >&2; }
die() { say "$*"; exit 2; }

# Prints the entries of list files, without comments.
listed() { sed 's/#.*//' "$@"; }

# Installs those of the named Debian packages that are missing.
install_packages() {
  command -v apt-get >/dev/null || die "this set-up needs apt (Debian or Ubuntu). Elsewhere, build Caffe with" \
    "Python layers yourself and run 'pip install .' in its Python: see docs/install.md"
  local package missing=() as_root=()
  for package in "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  say "installing system packages, the only step that needs root: ${missing[*]}"
  if [ "$(id -u)" != 0 ]; then
    command -v sudo >/dev/null || die "no root and no sudo. Ask for: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  as_root+=(env DEBIAN_FRONTEND=noninteractive)
  "${as_root[@]}" dpkg --configure --pending >/dev/null || true # finishes an interrupted installation
  "${as_root[@]}" apt-get update -qq || say "some package lists could not be refreshed; going on"
  "${as_root[@]}" apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null ||
    die "apt-get could not install: ${missing[*]}. Mend what it reports above and run this again"
}

# Prints the address of the Debian mirror that apt is configured with, or nothing.
debian_mirror() {
  apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p
}
