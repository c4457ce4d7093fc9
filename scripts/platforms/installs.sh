#!/usr/bin/env bash
# Installs HEAD by each route, on each Python, and tests it outside the checkout. Arguments pick the versions.
# The Pythons come from pyenv or the PATH. The tests' own dependencies are kept between runs.
# Each test runs on its first case, and the slowest not at all, unless ALL_CASES=1.
set -euo pipefail
checkout=$PWD
top=${TMPDIR:-/tmp}/fastbpe-installs
export FASTBPE_STRICT=1
unset PYTHONPATH

# Each version also varies something else, so that a few builds cover it all.
choose() {
    numpy='numpy>=2' build_with=()
    case $1 in
    3.10) route=folder numpy='numpy==1.26.*' && mapfile -t build_with < <(lowest_build_tools) ;;
    3.11) route=git ;;
    3.12) route=sdist && export CC=clang ;;
    3.13) route=wheel && export FASTBPE_CFLAGS="${FASTBPE_CFLAGS:-} -funsigned-char" ;; # as on ARM Linux
    3.14) route=wheel ;;
    *) echo "no such version: $1" >&2 && exit 2 ;;
    esac
}

lowest_build_tools() { sed -nE 's/^requires = //p' pyproject.toml | grep -oE '\w+>=[0-9.]+' | sed 's/>=/==/'; }

test_requirements() {
    sed -nE '/^test = \[/,/^\]/s/^ *"(.*)",.*/\1/p' pyproject.toml
    printf '%s\n' "$numpy" Cython setuptools
}

pip_install() { "$work/venv/bin/python" -m pip install --quiet --no-compile "$@"; }

new_venv() {
    local interpreter=python$1 pyenv_root
    if pyenv_root=$(pyenv prefix "$1" 2>/dev/null); then interpreter=$pyenv_root/bin/python; fi
    rm -rf "$work"/{venv,source,dist,tests}
    "$interpreter" -m venv "$work/venv"
}

# dill, which datasets uses, goes by this folder's name.
add_test_tools() {
    if ! test_requirements | cmp -s - "$work/tools.txt"; then
        rm -rf "$work/site-packages"
        pip_install --target "$work/site-packages" -r <(test_requirements)
        test_requirements >"$work/tools.txt"
    fi
    echo "$work/site-packages" >"$("$work/venv/bin/python" -c 'import site; print(site.getsitepackages()[0])')/tools.pth"
}

install_fastbpe() {
    git clone --quiet "$checkout" "$work/source"
    case $route in
    folder)
        pip_install "${build_with[@]}" wheel
        pip_install --no-build-isolation "$work/source" "$numpy"
        ;;
    git) pip_install "git+file://$work/source" "$numpy" ;;
    sdist | wheel)
        python -m build --sdist --outdir "$work/dist" "$work/source" >"$work/sdist.log"
        if [ $route = sdist ]; then
            pip_install "$work"/dist/*.tar.gz "$numpy"
        else
            "$work/venv/bin/python" -m pip wheel --quiet --no-deps -w "$work/dist" "$work"/dist/*.tar.gz
            pip_install "$work"/dist/*.whl "$numpy"
        fi
        ;;
    esac
}

run_tests() {
    local python=$work/venv/bin/python options=(--ignore tests/test_layers.py) # it reads the source
    mv "$work/source" "$work/tests"
    cd "$work/tests"
    rm -rf fastbpe build ./*.egg-info
    # First with the declared dependencies alone.
    "$python" scripts/platforms/exact_ids.py check "$checkout/build/exact_ids.pickle"
    "$work/venv/bin/fastbpe" --help >/dev/null
    add_test_tools
    if [ -z "${ALL_CASES:-}" ]; then
        options+=(-p scripts.platforms.first_cases -k 'not (killed or every_step or code_point)')
    fi
    "$python" -c 'import numpy, sys; print("Python", sys.version.split()[0], "with NumPy", numpy.__version__)'
    "$python" -m pytest -q -n auto "${options[@]}"
}

[ $# -gt 0 ] || set -- 3.10 3.11 3.12 3.13 3.14
for version; do
    (
        work=$top/$version
        choose "$version"
        echo "Python $version, from the $route"
        new_venv "$version"
        install_fastbpe
        run_tests
    )
done
