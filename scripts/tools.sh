# shellcheck shell=bash
# Installs the test servers and the peers, once, and puts them on PATH. Source it from the repository's root.

cache="${CARTAGE_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/cartage}"
packages=(minio-server seaweedfs moto rclone s5cmd duckdb-cli libfuse3 shellcheck openssh age pip nodejs=22
  temporalio-cli opentofu terraform-provider-aws docker-compose typescript biome postgresql mysql-server mysql-client)
# The emulators of Google Cloud Storage, Azure and DynamoDB are not on conda-forge.
python_packages=(gcp-storage-emulator)
node_packages=(azurite dynalite)
wanted="${packages[*]} ${python_packages[*]} ${node_packages[*]}"

fetch_micromamba() {
  local platform
  case "$(uname -s)-$(uname -m)" in
    Linux-x86_64) platform=linux-64 ;;
    Linux-aarch64) platform=linux-aarch64 ;;
    Darwin-x86_64) platform=osx-64 ;;
    Darwin-arm64) platform=osx-arm64 ;;
    *) echo "Install micromamba, mamba or conda, then run this again." >&2 && return 1 ;;
  esac
  local url="https://github.com/mamba-org/micromamba-releases/releases/latest/download/micromamba-$platform"
  curl -fsSL --retry 3 -o "$cache/micromamba.part" "$url" || return 1
  chmod +x "$cache/micromamba.part" && mv "$cache/micromamba.part" "$cache/micromamba"
}

# Makes the folder $1 anew, with the packages that follow.
conda_create() {
  local installer
  mkdir -p "$cache"
  if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
    installer="$cache/micromamba"
    [ -x "$installer" ] || fetch_micromamba
  fi
  rm -rf "$1"
  "$installer" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}" >&2
}

install_tools() {
  conda_create "$cache/tools" "${packages[@]}"
  "$cache/tools/bin/python" -m pip install --quiet --root-user-action ignore "${python_packages[@]}" >&2
  PATH="$cache/tools/bin:$PATH" npm install --silent --global --ignore-scripts --prefix "$cache/tools" "${node_packages[@]}" >&2
  echo "$wanted" >"$cache/tools/installed"
}

# For a command that conda-forge lacks.
debian_package() {
  command -v "$1" >/dev/null && return
  if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "Install $2, so that $1 is on PATH, then run this again." >&2 && return 1
  fi
  apt-get update -qq >&2
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$2" >&2
}

[ "$(cat "$cache/tools/installed" 2>/dev/null)" = "$wanted" ] || install_tools
export PATH="$cache/tools/bin:$PATH:$cache/tools/sbin"
export AWS_EC2_METADATA_DISABLED=true
target="${CARGO_TARGET_DIR:-$PWD/target}"
export target
