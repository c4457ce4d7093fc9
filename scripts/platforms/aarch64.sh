#!/usr/bin/env bash
# Cross-compiles fastbpe for 64-bit ARM Linux and checks its ids under qemu. Arguments are tests to run there too.
# Needs Debian's apt, gcc-aarch64-linux-gnu and qemu-user, and installs nothing outside build/aarch64.
set -euo pipefail
checkout=$PWD
work=$checkout/build/aarch64
root=$work/root

unpack_python() {
    mkdir -p "$work"/apt/{lists,archives}/partial "$root"
    touch "$work/apt/status"
    cat >"$work/apt/config" <<END
#clear APT::Architectures;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
APT::Architecture "arm64";
Dir::State "$work/apt";
Dir::State::status "$work/apt/status";
Dir::Cache "$work/apt";
Debug::NoLocking "true";
END
    local apt=(apt-get -qq -c "$work/apt/config")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
    for package in "$work"/apt/archives/*.deb; do dpkg-deb -x "$package" "$root"; done
}

dependencies() { sed -nE '/^dependencies = \[/,/^\]/s/^ *"(.*)",.*/\1/p' pyproject.toml; }

install_packages() {
    python -m pip install --quiet --no-compile --no-warn-conflicts --upgrade --target "$work/packages" \
        --only-binary=:all: --python-version "$version" \
        --platform manylinux2014_aarch64 --platform manylinux_2_28_aarch64 \
        -r <(dependencies) filelock hypothesis pyarrow pytest 'tiktoken==0.14.*' 'tokenizers==0.23.*' zstandard
}

[ -e "$work/.python" ] || { unpack_python; touch "$work/.python"; }
# With -0 this script is sys.executable, so child processes are emulated too. The CPU is Graviton 2's.
cat >"$work/python" <<END
#!/bin/sh
unset PYTHONDONTWRITEBYTECODE
export PYTHONHOME="$root/usr" PYTHONPATH="$work/lib:$work/packages"
exec qemu-aarch64 -cpu neoverse-n1 -L "$root" -0 "\$0" "$root/usr/bin/python3" "\$@"
END
chmod +x "$work/python"
version=$("$work/python" -c 'import sysconfig; print(sysconfig.get_python_version())')
[ -e "$work/.packages" ] || { install_packages; touch "$work/.packages"; }

CC=aarch64-linux-gnu-gcc LDSHARED="aarch64-linux-gnu-gcc -shared" FASTBPE_STRICT=1 \
    CFLAGS="-DNDEBUG -fwrapv -I$root/usr/include/python$version -idirafter $root/usr/include" \
    _PYTHON_HOST_PLATFORM=linux-aarch64 SETUPTOOLS_EXT_SUFFIX=.so \
    python setup.py --quiet build --build-lib "$work/lib" --build-temp "$work/objects"

"$work/python" scripts/platforms/exact_ids.py check build/exact_ids.pickle neon scalar
if [ $# -gt 0 ]; then
    cd "$work/lib"
    cp -r "$checkout"/{tests,scripts,pyproject.toml} .
    "$work/python" -m pytest -q "$@"
fi
