# shellcheck shell=bash
# Creates the pinned environments in the user's cache folder and defines `bazel`. Sourced by tools/dev.

BATON_CACHE=${BATON_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/baton}

create_environment() {
  local spec=$1 prefix=$2
  if command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$prefix" --file "$spec"
  elif command -v mamba >/dev/null; then
    mamba env create --yes --quiet --prefix "$prefix" --file "$spec"
  elif command -v conda >/dev/null; then
    conda env create --yes --quiet --prefix "$prefix" --file "$spec"
  else
    echo "error: Baton's dependencies come from conda-forge, and micromamba, mamba and conda are all missing from PATH" >&2
    echo "help: install one: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
    return 1
  fi
}

# Prints the folder of the named environment. The folder is keyed by the pins, so checkouts share it.
environment() {
  local spec=$BATON_ROOT/tools/environments/$1.yml prefix
  prefix=$BATON_CACHE/$1-$(grep -v '^#' "$spec" | sha256sum | cut -c1-12)
  if [[ ! -e $prefix/.complete ]]; then
    mkdir -p "$BATON_CACHE"
    (
      flock 9
      [[ -e $prefix/.complete ]] && exit
      echo "Installing the $1 environment into $prefix" >&2
      rm -rf "$prefix"
      create_environment "$spec" "$prefix" >&2 && touch "$prefix/.complete"
    ) 9>"$prefix.lock" || return
  fi
  echo "$prefix"
}

BATON_LIBRARIES=$(environment libraries)
BATON_TOOLCHAIN=$(environment toolchain)
BATON_BAZEL=$(environment bazel)
BATON_BIN=$BATON_ROOT/bazel-bin/tools
bazel_startup=()
bazel_flags=()
# The CUDA build has a server and outputs of its own, so that neither build undoes the other.
if [[ ${BATON_CUDA:-} ]]; then
  BATON_CUDA_PACKAGES=${BATON_CUDA_PACKAGES:-$(environment cuda)/lib/python3.12/site-packages}
  BATON_BIN=$BATON_ROOT/bazel-cuda-bin/tools
  bazel_startup=(--output_base="$BATON_BAZEL/share/bazel/cuda-$(sha256sum <<<"$BATON_ROOT" | cut -c1-12)")
  bazel_flags=(--symlink_prefix=bazel-cuda-)
  export BATON_CUDA_PACKAGES
else
  unset BATON_CUDA_PACKAGES
fi
export BATON_CACHE BATON_LIBRARIES BATON_TOOLCHAIN BATON_BIN

# Bazel's server keeps its first client's output open, which would hold up a pipe for ever.
# So the client writes to a file, and `tail` shows it.
bazel() {
  local log client status=0
  log=$(mktemp)
  (
    cd "$BATON_ROOT" || exit
    # Bazel's unpacked helpers find their libraries only from this output root.
    JAVA_HOME=$BATON_BAZEL/lib/jvm exec "$BATON_BAZEL/bin/bazel-real" --output_user_root="$BATON_BAZEL/share/bazel" \
      "${bazel_startup[@]}" "$1" --disk_cache="$BATON_CACHE/actions" "${bazel_flags[@]}" "${@:2}"
  ) >"$log" 2>&1 </dev/null &
  client=$!
  trap 'kill "$client"' INT TERM
  tail --lines=+1 --follow --sleep-interval=0.05 --pid="$client" "$log" >&2
  wait "$client" || status=$?
  trap - INT TERM
  rm -f "$log"
  return "$status"
}
