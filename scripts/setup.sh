# shellcheck shell=bash
# Set-up that the other scripts share. Each step is quick when it has nothing to do.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

step() { printf '\n== %s\n' "$*"; }

# system_packages NAME...: installs those of these Debian packages that are missing.
system_packages() {
  if ! command -v apt-get > /dev/null; then
    echo "There is no apt-get here, so this system's equivalents must be installed: $*"
    return
  fi
  local missing=() as_root=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2> /dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  step "Installing ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}"
}

# python_packages GROUP...: enters .venv, and installs the package's dependencies and these groups
# of pyproject.toml there. uv keeps what it downloads in the user's cache, for all checkouts.
python_packages() {
  system_packages g++ python3-dev python3-venv
  step "Installing Python packages into .venv"
  if [[ ! -x .venv/bin/uv ]]; then
    "${PYTHON:-python3}" -m venv .venv
    .venv/bin/pip install --quiet uv
  fi
  export VIRTUAL_ENV=$PWD/.venv PATH=$PWD/.venv/bin:$PATH
  uv pip install --compile-bytecode --requirements pyproject.toml "${@/#/--group=}"
}

# install_fusile FOLDER [CMAKE_OPTION=VALUE...]: builds in FOLDER and installs the wheel in .venv.
install_fusile() {
  local folder=$1
  shift
  step "Building Fusile in $folder (a few minutes the first time)"
  mkdir -p "$folder"
  pip install . --verbose --no-deps --no-build-isolation \
    --config-settings=build-dir="$folder" "${@/#/--config-settings=cmake.define.}" 2>&1 |
    tee "$folder/build.log" | show_progress || { cat "$folder/build.log" && return 1; }
}

# Shows Ninja's count of finished steps on one line.
show_progress() {
  while read -r first _; do
    if [[ $first == \[*/*\] ]]; then printf '\r%-12s' "$first"; fi
  done
  echo
}
