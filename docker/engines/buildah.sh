# How docker/check builds and runs an image with neither an engine nor a registry. Source this file.

[ "$(id -u)" = 0 ] || die "no Docker engine answers, and building with buildah and debootstrap needs root"
install_packages buildah debootstrap
export BUILDAH_ISOLATION=chroot

scratch=$(mktemp -d)
trap 'rm -rf --one-file-system "$scratch"' EXIT

# Where overlays cannot be mounted, vfs stands in. It would copy the whole image for each cached step.
export BUILDAH_LAYERS=true
if [ "$(buildah info --format '{{.store.GraphDriverName}}' 2>/dev/null)" != overlay ]; then
  export STORAGE_DRIVER=vfs BUILDAH_LAYERS=false
fi

# make_base RELEASE IMAGE
make_base() {
  local mirror=${DEBIAN_MIRROR:-$(debian_mirror)} container
  [ -n "$mirror" ] || die "apt knows no Debian mirror. Run 'apt-get update', or set DEBIAN_MIRROR"
  say "making a Debian $1 base image with debootstrap"
  debootstrap --variant=minbase "$1" "$scratch/base" "$mirror" >"$scratch/log" 2>&1 || {
    tail "$scratch/log"
    die "debootstrap failed. If the mirror has dropped $1, set DEBIAN_MIRROR to Debian's archive"
  }
  rm -rf "$scratch"/base/var/cache/apt/{*.bin,archives/*.deb} "$scratch"/base/var/lib/apt/lists/*
  container=$(buildah from scratch) &&
    buildah add --quiet "$container" "$scratch/base" / &&
    buildah commit --quiet --rm "$container" "$2"
}

# Writes out how this machine reaches its package servers: certificates, proxies and pip's index.
write_network_settings() {
  local certificates=/run/host-certificates.crt
  cp "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" "$scratch/certificates.crt"
  {
    apt-config dump | grep -E '^Acquire::(https?::|Check-|Retries)' || true
    echo "Acquire::https::CaInfo \"$certificates\";"
  } >"$scratch/apt.conf"
  {
    printf '[global]\ncert = %s\n' "$certificates"
    # pip lists the environment's settings first, and they win.
    { python3 -m pip config list 2>/dev/null || true; } |
      sed -nE "s/^(:env:|global)\.(default-)?(index-url|proxy|trusted-host|timeout)='(.*)'$/\3 = \4/p" |
      awk '!seen[$1]++'
  } >"$scratch/pip.conf"
  # They are mounted, not copied, so that the image keeps none of them.
  network_settings=(
    --volume "$scratch/certificates.crt:$certificates:ro"
    --volume "$scratch/apt.conf:/etc/apt/apt.conf.d/99host:ro"
    --volume "$scratch/pip.conf:/etc/pip.conf:ro"
  )
}

# build_image RELEASE IMAGE OPTION... CONTEXT
build_image() {
  local base=localhost/caffe-siamese-base:$1
  buildah inspect --type image "$base" >/dev/null 2>&1 || make_base "$1" "$base" || return
  write_network_settings
  buildah build --pull-never --build-arg BASE="$base" "${network_settings[@]}" --tag "$2" "${@:3}"
}

# run_in IMAGE CMD...
run_in() {
  local container status=0
  container=$(buildah from --pull-never "$1")
  buildah run "${test_settings[@]}" "$container" -- "${@:2}" || status=$?
  buildah rm "$container" >/dev/null
  return $status
}

# A chroot has neither the GPU's devices nor its driver.
reaches_gpu() { false; }
